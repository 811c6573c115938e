/*
 * Connections to servers. Each serves one client, and goes to the address that the kernel admitted
 * for that client: to the host itself, or to the proxy in front of it.
 */
#pragma once

#include "broker/exchange.h"

/* Gives the exchange a connection that can take it, or a new one. */
void upstream_send(struct exchange *exchange);
/* As a client's on_lost: tries again where that is safe, or tells the client. */
void upstream_on_lost(struct exchange *exchange, struct conn *server, bool was_unseen);
/* Keeps a tunnel that a proxy has just opened, for the client's first exchange. */
void upstream_keep_tunnel(struct client *client, struct conn *server);
/* Lets go of all of a client's. Those that have something left to send may do that. */
void upstream_drop_all(struct client *client);
/* The same, for a client that is about to be freed. */
void upstream_forget(struct client *client);
