/* Whom the resolver is to ask for a sandbox. */
#pragma once

#include "daemon/registry.h"

/* Whether the server is on a container's own loopback, to which Docker's DNS would forward. */
bool dns_route_is_inside(const struct spec *spec, const struct endpoint *server);
/* At an attach, once `own_netns` is known: holds what the engine set against the host's own DNS. */
void dns_route_settle(struct spec *spec);
/* Returns a UDP socket inside the sandbox's namespace if the route has an engine, else -1. */
int dns_route_of(const struct sandbox *sandbox, struct dns_route *route);
