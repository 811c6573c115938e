/* Whom the resolver is to ask for a sandbox. */
#pragma once

#include "daemon/registry.h"

/* At an attach, once `own_netns` is known: holds what the engine set against the host's own DNS. */
void dns_route_settle(struct spec *spec);
/* Returns a UDP socket inside the sandbox's namespace if the route has an engine, else -1. */
int dns_route_of(const struct sandbox *sandbox, struct dns_route *route);
