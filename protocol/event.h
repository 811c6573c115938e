/* One refusal, or one use of the network in audit mode, on its way to the log. */
#pragma once

#include <stdint.h>

#include "bpf/abi.h"
#include "protocol/causes.h"

/* Its texts are a sandbox's bytes: terminated, but otherwise anything. */
struct log_event {
    uint8_t verdict;  /* enum event_verdict */
    uint8_t reason;   /* enum reason */
    uint8_t protocol; /* enum protocol; 0 for a DNS look-up or a refused socket */
    uint8_t guard;    /* enum guard, of `addr` as an answer for `name` */
    bool has_addr;
    bool is_lookup;  /* from the resolver */
    bool is_opening; /* from the name check: `name` is the SNI or Host, where there was one */
    bool aborted;    /* a live connection was ended */
    uint16_t port;
    uint8_t cause; /* enum cause */
    uint32_t pid;  /* 0 when unknown */
    struct addr addr;
    char comm[16];
    char name[NAME_LEN_MAX + 1];
    char method[16], path[256]; /* from the broker: never a query. A longer path is cut */
    bool is_read;               /* `+read` would allow that request */
};

/* One request that a broker has allowed. It has no room for a query, a header or a body. */
struct log_request {
    uint64_t at_ns;  /* boot_ns() when it was allowed */
    uint64_t sent;   /* the bytes of its body */
    uint16_t status; /* 0 if no reply came */
    uint16_t port;
    uint8_t loan; /* the place of the secret that it carried among the sandbox's, from 1; or 0 */
    struct addr addr; /* zero for a name behind a proxy */
    char name[NAME_LEN_MAX + 1];
    char method[16], path[256]; /* a longer path is cut */
};

/* "not-listed", "name-not-listed", ...: the `reason` field of events, counters and metrics. */
const char *reason_name(enum reason reason);
/* "tcp", "udp", "ping"; NULL for anything else. */
const char *protocol_name(unsigned protocol);
