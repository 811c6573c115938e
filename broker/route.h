/*
 * The address to which a connection goes. A client's connect() has succeeded before any server was
 * tried, so it neither goes on to its next address nor sees a name move. The broker does both
 * for it.
 */
#pragma once

#include "broker/client.h"

/* One connection's attempts. It is the first member of the context of that connection's handler. */
struct route {
    struct target to; /* of the present attempt */
    struct addr failed[LOOKUP_ADDRESSES_MAX + 1];
    size_t failed_count;
    struct target slow; /* one that may yet do, if no other does */
    bool has_slow, is_last, has_looked;
    int error;
};

/* With `is_doubted`, the client's present address comes last. */
void route_start(struct conn *conn, bool is_doubted);
/* As a handler's on_unreached. */
void route_go_on(struct conn *conn, int error);
