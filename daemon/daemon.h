/* What the parts of the daemon share. It has one event loop; daemon/jobs.h keeps long work out of
 * it. */
#pragma once

#include <event2/event.h>

#include "loader/kernel.h"
#include "protocol/resolver_link.h"

/* Work that a sandbox can keep asking for gets one part in this many of the daemon's time. */
#define DAEMON_SHARE 50

struct daemon {
    struct config config; /* max_sandboxes is what the descriptor limit holds */
    struct kernel kernel;
    struct event_base *loop;
    struct dns_counters *counters; /* written by the resolver */
    uint32_t slot_count;           /* in `counters` */
    uint32_t wanted_sandboxes;     /* max-sandboxes as it was configured */
    uint64_t descriptor_limit;
    uint64_t events_dropped; /* by the daemon itself */
    uint64_t aborted;        /* connections */
    uint64_t resolver_restarts;
    uint64_t forwards_dropped; /* records that `log-to` did not take */
    uid_t child_uid;           /* of the resolver and the brokers */
    gid_t child_gid;
    gid_t readers; /* `reader-group`, or 0 */
};

extern struct daemon postern;

/* Calls `on_ready` whenever `fd` can be read. */
struct event *daemon_watch(int fd, event_callback_fn on_ready, void *arg);
/* Calls `on_time` once, in place of any call still pending. *timer starts as NULL. */
void daemon_after(struct event **timer, uint64_t ns, event_callback_fn on_time, void *arg);
void daemon_drop_event(struct event **event);
