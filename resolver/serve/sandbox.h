/* A sandbox, as the resolver serves it. */
#pragma once

#include "resolver/grants/table.h"
#include "resolver/serve/recent.h"
#include "resolver/upstream/routing.h"

#define SANDBOX_SOCKETS 4 /* UDP and TCP, for each family */

struct connection;
struct notice;
struct pending;
struct priming;

struct sandbox {
    uint64_t id;
    struct held_policy *held_policy;
    struct policy policy; /* a shallow copy of that */
    bool is_quarantined;
    uint64_t busy_until_ns; /* how far it has drawn on its share of the resolver's time */
    struct grant_table *table;
    struct dns_sandbox_counters *counters;
    struct event *sockets[SANDBOX_SOCKETS];

    struct recent aliases;   /* a name on a CNAME chain -> the chain from a listed name to it */
    struct recent forwarded; /* names under wildcards that are no longer new */
    struct quota queries, new_names, events, failures;
    uint32_t events_per_second;
    struct routing routing;

    LIST_HEAD(, pending) pending;
    TAILQ_HEAD(, connection) connections; /* idlest first */
    TAILQ_HEAD(, notice) notices;         /* oldest first */
    uint32_t joined_count; /* queries that wait for a look-up which another one started */
    uint32_t pending_count, connection_count, notice_count;
    struct priming *priming;
};

/* Takes the sockets: UDP and TCP by turns. */
struct sandbox *sandbox_new(uint64_t id, uint32_t slot, const int *fds, size_t fd_count);
struct sandbox *sandbox_find(uint64_t id);
/* Leaves its grants. */
void sandbox_free(struct sandbox *sandbox);
