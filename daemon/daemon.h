/* The daemon's one event loop, and what is settled when it starts. */
#pragma once

#include <event2/event.h>

#include "loader/kernel.h"
#include "protocol/resolver_link.h"

#define DESCRIPTORS_OWN 192 /* those that belong to no sandbox */

/* Nothing here changes once the loop runs. All that does change belongs to one module. */
struct daemon {
    struct config config; /* max_sandboxes is what the descriptor limit holds */
    struct kernel kernel;
    struct event_base *loop;
    struct dns_counters *counters; /* written by the resolver */
    uint32_t slot_count;           /* in `counters` */
    uint32_t wanted_sandboxes;     /* max-sandboxes as it was configured */
    uint64_t descriptor_limit;
    struct account child; /* of the resolver and the brokers */
    gid_t readers;        /* `reader-group`, or 0 */
};

extern struct daemon postern;

/* How work that had to wait goes on. */
typedef void done_fn(void *arg);

/* Calls `on_ready` whenever `fd` can be read. */
struct event *daemon_watch(int fd, event_callback_fn on_ready, void *arg);
/* Calls `on_time` once, in place of any call still pending. *timer starts as NULL. */
void daemon_after(struct event **timer, uint64_t ns, event_callback_fn on_time, void *arg);
void daemon_drop_event(struct event **event);
