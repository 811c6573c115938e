/* HTTP/1.1 with a client. llhttp reads it, strictly. */
#pragma once

#include "broker/exchange.h"

void http1_client_begin(struct conn *conn);
