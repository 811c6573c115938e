/* The host's bridges, on which engines put their containers. */
#pragma once

#include "base/addr.h"
#include "base/array.h"

enum bridge_place {
    BRIDGE_NONE,
    BRIDGE_BESIDE,  /* the host's own address on another interface */
    BRIDGE_MEMBER,  /* in the network of one */
    BRIDGE_GATEWAY, /* the host's own address on one */
};

struct interface {
    struct addr addr, mask;
    uint32_t is_bridge;
};

/* Zeroed at first. The host's interfaces are listed at the first question, and only then. */
struct bridges {
    struct ARRAY(struct interface) interfaces;
    bool is_listed;
};

void bridges_free(struct bridges *bridges);
void bridges_list(struct bridges *bridges);
enum bridge_place bridge_place_of(struct bridges *bridges, const struct addr *addr);
