/*
 * The sweep: finds the live connections that a sandbox's policy refuses. The packet hook has
 * stopped their packets already, but that only stalls them, and data would still come in.
 */
#pragma once

#include "base/array.h"
#include "loader/diag.h"
#include "loader/ruleset.h"
#include "protocol/event.h"

#define SWEEP_VICTIMS_MAX 4096

struct victim {
    struct diag_socket socket;
    struct log_event event;
    bool is_older; /* than the attach, and never admitted */
    bool is_reported;
};

struct victims ARRAY(struct victim);

struct sweep {
    const struct kernel *kernel;
    const struct sandbox_config *config;
    const struct ruleset *ruleset;
    /* Of the network namespace that is searched. */
    uint64_t broker_cgroup_id; /* or 0 */
    bool has_dns_socket;       /* the sandbox's */
    bool owns_netns;           /* its loopback is not the host's */
    /*
     * The kernel lists no mark for a UDP socket, and programs connect such sockets to refused peers
     * just to pick an address. So they count only if `before` allowed them, or with `all_udp`.
     */
    const struct ruleset *before;
    bool all_udp;
    bool is_renewal; /* after a restart of the daemon, with no edit */
    uint16_t spent;  /* a bit for each upload limit that is used up */
    bool (*owns_cgroup)(const struct sandbox_config *config, uint64_t cgroup_id);
    /* The result, which the caller frees. If it is full, there may be more. */
    struct victims victims;
};

int sweep_find(struct sweep *sweep, int diag);
