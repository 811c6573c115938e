/* A sandbox, and the register of them all. */
#pragma once

#include <sys/queue.h>

#include "daemon/children/follow.h"
#include "daemon/daemon.h"
#include "daemon/report/recording.h"
#include "daemon/sandbox/aborts.h"
#include "daemon/sandbox/guards.h"
#include "daemon/sandbox/rulesets.h"
#include "daemon/sandbox/watch.h"
#include "loader/netns.h"
#include "protocol/spec.h"

struct sandbox {
    TAILQ_ENTRY(sandbox) link;
    struct sandbox_config config; /* as the kernel has it; config.id is the cgroup's */
    struct spec spec;             /* of a damaged one, perhaps only the name */
    struct rules rules;           /* its ruleset is never NULL */
    char *path;                   /* of the cgroup */
    char *damage;                 /* why it could not be taken back whole; or NULL */
    bool is_restored;             /* an earlier daemon attached it */
    struct dns_sockets sockets;
    uint32_t slot; /* in postern.counters */

    /* Each of the rest is written by one module alone. */
    struct broker *broker;     /* children/broker.c; NULL until its policy wants one */
    uint64_t requests_refused; /* the same */
    uint64_t broker_cgroup_id; /* children/broker_cgroup.c; 0 until the broker has first run */
    struct following following;
    struct event *deadline_timer; /* sandbox/changing.c */
    struct guarding guarding;
    char *unheld;        /* sandbox/holds.c; how it is weak, or NULL */
    bool is_quarantined; /* sandbox/quarantine.c */
    struct recording recording;
    struct sweeping sweeping;
    struct watching watching;
};

TAILQ_HEAD(sandbox_list, sandbox);
/* Oldest first. */
extern struct sandbox_list sandboxes;
extern size_t sandbox_count;
extern size_t broker_count; /* those of them with a broker, running or not */

/* Whether the daemon's limit holds the descriptors of so many. */
bool descriptors_hold(size_t sandboxes_wanted, size_t brokers_wanted);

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
struct sandbox *sandbox_by_container(const char *container_id);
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
const struct dns_sandbox_counters *sandbox_dns_counters(const struct sandbox *sandbox);
