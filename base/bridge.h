/* The host's bridges, on which engines put their containers. */
#pragma once

#include "base/addr.h"

enum bridge_place {
    BRIDGE_NONE,
    BRIDGE_BESIDE,  /* the host's own address on another interface */
    BRIDGE_MEMBER,  /* in the network of one */
    BRIDGE_GATEWAY, /* the host's own address on one */
};

/* Zeroed at first. The host's interfaces are listed at the first question, and only then. */
struct bridges {
    struct ifaddrs *interfaces;
};

void bridges_free(struct bridges *bridges);
enum bridge_place bridge_place_of(struct bridges *bridges, const struct addr *addr);
