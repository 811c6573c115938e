/* HTTP/1.1 on one connection, to a client or to a server. llhttp reads it. */
#pragma once

#include "broker/exchange.h"

extern const struct handler http1_handler;

void http1_begin(struct conn *conn);
