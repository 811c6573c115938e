/* HTTP/1.1 with a server. */
#pragma once

#include "broker/exchange.h"

extern const struct handler http1_server_handler;

void http1_server_begin(struct conn *conn);
