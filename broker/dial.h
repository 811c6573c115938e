/* Making a connection to a server: connecting, a proxy's tunnel, and the handshake. */
#pragma once

#include "broker/exchange.h"
#include "broker/reply.h"
#include "broker/route.h"

extern const struct handler dial_handler;

/* The context of dial_handler. Its caller sets `offers_http2` and `on_done`. */
struct dialling {
    struct route route;
    bool offers_http2;
    void (*on_done)(struct conn *conn);

    bool is_tunnelled; /* the proxy has agreed */
    struct reply reply;
    struct head head;
};

/* Gives the connection dial_handler, and returns its context. */
struct dialling *dial_prepare(struct conn *conn);
