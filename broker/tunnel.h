/* Bytes that pass unread: a WebSocket, a plain name's TLS, or another protocol. */
#pragma once

#include "broker/exchange.h"

extern const struct handler tunnel_handler;

/* For an exchange whose server has switched protocols. */
void tunnel_begin(struct exchange *exchange);
