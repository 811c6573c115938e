/* HTTP/2 on one connection, to a client or to a server. nghttp2 speaks it. */
#pragma once

#include "broker/exchange.h"

extern const struct handler http2_handler;

void http2_begin(struct conn *conn);
