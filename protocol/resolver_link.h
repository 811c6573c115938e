/*
 * What the daemon and postern-resolver say to each other, over a SOCK_SEQPACKET pair that the
 * resolver finds on descriptor LINK_FD. Each message is exactly one `struct link_message`.
 * The daemon trusts nothing in what it receives.
 */
#pragma once

#include "base/addr.h"
#include "base/config.h"
#include "base/launch.h"
#include "base/servers.h"
#include "protocol/event.h"

#define LINK_UPSTREAMS_MAX SERVERS_MAX
#define LINK_SOCKETS_MAX 5 /* for each sandbox */

enum link_type {
    /* From the daemon. A message with a serial is answered by LINK_DONE once it
     * has taken effect. */
    LINK_START = 1,      /* first. `limits`; fds: grants map, names map, the counters' memfd */
    LINK_UPSTREAMS,      /* `upstreams`, which may be none */
    LINK_HOST_ADDRESSES, /* fd: a memfd of `struct addr`, the host's own */
    LINK_ADD,  /* `sandbox`, `slot`, `route`; fds: the compiled policy, UDP and TCP on IPv4, then on
                  IPv6 if the host has it, which are bound, listening and non-blocking.
                  Last, if it has an engine, a UDP socket in its network namespace */
    LINK_KEEP, /* `sandbox` is enforced but not served: leave its grants alone */
    LINK_RESTORED, /* every sandbox from before has been named: other grants are orphans */
    LINK_POLICY,   /* `sandbox`, `policy`, `is_quarantined`; fd: the compiled policy */
    LINK_REMOVE,   /* `sandbox`: close its sockets and delete its grants */
    LINK_PRIME,    /* `sandbox`; fd: a memfd of `struct addr`, the peers of connections older
                      than the attach. Look up its exact names; grant only those peers */
    LINK_SYNC,     /* send every event that is held back; so does LINK_REMOVE */
    /* From the resolver. */
    LINK_DONE,  /* `serial` */
    LINK_EVENT, /* `sandbox`, `event` */
};

/* Whom a sandbox's names are asked of, before the host's servers. "For all" is: not only local
 * names. */
struct dns_route {
    struct endpoint engine; /* port 0 if it can have none */
    uint32_t count;
    struct endpoint servers[LINK_UPSTREAMS_MAX];
    bool engine_is_known; /* else it may only appear, when the container joins a network */
    bool engine_is_for_all, servers_are_for_all;
    bool is_clusters; /* as with an engine, an address of a local name may go to another */
};

struct link_message {
    uint32_t type;
    uint32_t serial;
    uint64_t sandbox; /* its cgroup id */
    union {
        struct dns_limits limits;
        struct {
            uint32_t count;
            struct endpoint servers[LINK_UPSTREAMS_MAX];
        } upstreams;
        struct {
            uint32_t slot; /* in `struct dns_counters`, below limits.max_sandboxes */
            uint32_t events_per_second;
            uint64_t policy; /* the same number only for the same policy */
            bool is_quarantined;
            struct dns_route route;
        };
        struct log_event event;
    };
};

/* How a query ended. */
enum dns_result {
    DNS_CACHED,
    DNS_FORWARDED,
    DNS_REFUSED,
    DNS_LIMITED, /* SERVFAIL at a limit */
    DNS_FAILED,  /* SERVFAIL for a fault */
    DNS_MALFORMED,
    DNS_RESULT_COUNT,
};

struct dns_sandbox_counters {
    uint64_t queries[DNS_RESULT_COUNT];
    uint64_t over_rate, over_new_names, over_pending, grants_full;
    uint64_t tcp_closed; /* at dns-tcp-connections */
    uint64_t grants_evicted;
    uint64_t events_dropped;
    uint64_t lookups_refused; /* as the log counts them */
    uint64_t grants;          /* now held */
    uint64_t spent_until_ns;  /* the daemon writes this one: for how long `upload=` is used up */
};

/* Upper bounds of the upstream latency histogram, in microseconds. One more bucket is unbounded. */
#define DNS_LATENCY_BOUNDS_US 250, 1000, 5000, 25000, 100000, 500000, 2500000
#define DNS_LATENCY_BUCKETS 8

/*
 * Shared memory that the resolver writes and the daemon reads, so that counters outlive the
 * resolver and reading them never waits for it. The daemon zeroes a slot before LINK_ADD.
 */
struct dns_counters {
    struct dns_sandbox_counters total; /* over all sandboxes, ended ones too */
    uint64_t cache_entries, cache_bytes;
    uint64_t names;                                /* entries in the names map */
    uint64_t latency_buckets[DNS_LATENCY_BUCKETS]; /* not cumulative */
    uint64_t latency_sum_us;
    struct dns_sandbox_counters slots[];
};
