/*
 * Connections to servers. Each serves one client, and goes where the kernel admitted that client:
 * to the host itself, or to the proxy in front of it.
 */
#pragma once

#include "broker/exchange.h"

/* Once the exchange has its place, gives it a connection that can take it, or a new one. */
void upstream_send(struct exchange *exchange);
/* Does that for one that has waited. Returns false if none can go on. */
bool upstream_send_next(void);
/* As a client's on_lost: sends it again where that is safe, or tells the client. */
void upstream_on_lost(struct exchange *exchange, struct conn *server);
/* Keeps a tunnel that a proxy has just opened, for the client's first exchange. */
void upstream_keep_tunnel(struct client *client, struct conn *server);
/* Lets go of all of a client's. Those that have something left to send may do that. */
void upstream_drop_all(struct client *client);
/* The same, for a client that is about to be freed. */
void upstream_forget(struct client *client);
