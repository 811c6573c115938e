/* A sandbox, and the register of them all. */
#pragma once

#include <sys/queue.h>

#include "daemon/daemon.h"
#include "daemon/report/eventlog.h"
#include "loader/netns.h"
#include "loader/ruleset.h"
#include "protocol/spec.h"

struct sandbox {
    TAILQ_ENTRY(sandbox) link;
    struct sandbox_config config; /* as the kernel has it; config.id is the cgroup's */
    struct spec spec;             /* all that a restart needs; of a damaged one, only the name */
    struct ruleset *ruleset;      /* never NULL; shared with sandboxes of the same policy */
    char *path;                   /* of the cgroup */
    char *damage;                 /* why it could not be taken back whole; or NULL */
    char *policy_error;           /* why its ConfigMap, as it is now, is not in force; or NULL */
    char *unguarded, *unheld;     /* how it is weak, by guards.h and holds.h; or NULL */
    uint64_t followed_stamp;      /* of that, when it was last read */

    struct dns_sockets sockets;
    struct broker *broker;     /* NULL until its policy wants one */
    uint64_t broker_cgroup_id; /* 0 until that has first run */
    uint64_t requests_refused;
    uint32_t slot; /* in postern.counters */
    int parent_watch, empty_watch;
    bool may_be_gone;
    bool is_guarded, is_guard_due;
    int netns_number; /* by which the host knows the namespace of a guarded one */

    struct event *deadline_timer, *sweep_timer;
    uint64_t deadline_ns; /* the first of its timed entries */
    uint64_t next_sweep_ns;
    unsigned sweeps_in_a_row; /* with less than a second between them */
    bool is_restored;         /* an earlier daemon attached it */
    bool is_swept;            /* whole, since the attach or since this daemon started */
    bool is_spread;           /* its threads were then in more than one network namespace */
    bool is_priming;          /* its older connections wait for their names to be looked up */

    uint64_t event_window_s, window_events, window_failures;
    STAILQ_HEAD(, unwritten_event) unwritten;
    size_t unwritten_count;
    TAILQ_ENTRY(sandbox) of_writers; /* while it has any */
    uint64_t events_dropped, drops_logged;
    struct texts unshown; /* lines that wait for `info_timer` */
    struct event *info_timer;
    uint64_t aborted;
    uint64_t traffic_stored; /* the sum of its counts when they were last written */
};

TAILQ_HEAD(sandbox_list, sandbox);
/* Oldest first. */
extern struct sandbox_list sandboxes;
extern size_t sandbox_count;

/* Random, and with a dns_tag() that no other has: the tag tells whose DNS socket or broker is
 * whose. */
uint32_t sandbox_new_epoch(void);
/* Enters it in the register, and takes over `spec`. The caller has checked that there is room. */
struct sandbox *sandbox_enlist(uint64_t id, struct spec *spec, const char *path);
/* Takes it out of the register, so that its name and cgroup can be used again. */
void sandbox_unlist(struct sandbox *sandbox);
/* For one that is unlisted. */
void sandbox_discard(struct sandbox *sandbox);

/* Also one that is unlisted and not yet freed, whose last events may still be on their way. */
struct sandbox *sandbox_for_event(uint64_t id);
struct sandbox *sandbox_by_id(uint64_t id);
struct sandbox *sandbox_by_name(const char *name);
/* One whose cgroup is, holds or lies inside that at `path`. */
struct sandbox *sandbox_overlapping(const char *path);
/* As sandbox_by_name(), or -ENXIO. What else a user may call one is for cli/naming.c to know. */
int sandbox_named(const char *name, struct sandbox **found, struct error *error);
/* The sandbox that holds a cgroup, or NULL. Fails if that cannot be told. */
int sandbox_holding(int cgroup, struct sandbox **found);
int sandbox_holding_id(uint64_t cgroup_id, struct sandbox **found);

/* Each way in which it could get past its policy, with the fix. */
struct texts sandbox_weaknesses(const struct sandbox *sandbox);
/* Whether it is a pod's pause container, with nothing amiss. */
bool sandbox_is_hidden(const struct sandbox *sandbox);
struct event_source sandbox_event_source(const struct sandbox *sandbox);
const struct dns_sandbox_counters *sandbox_dns_counters(const struct sandbox *sandbox);
