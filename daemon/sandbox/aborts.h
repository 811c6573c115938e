/* Ends the live connections that a policy refuses. */
#pragma once

#include <sys/queue.h>

#include "base/bucket.h"
#include "daemon/daemon.h"
#include "loader/namespaces.h"
#include "loader/ruleset.h"

struct sandbox;

/* This module's part of a sandbox. */
struct sweeping {
    struct event *timer;
    struct bucket prompt; /* the sweeps that it gets without waiting in line */
    uint64_t next_ns;
    TAILQ_ENTRY(sandbox) link;
    bool is_in_line;
    bool is_swept;       /* whole, since the attach or since this daemon started */
    bool has_many_netns; /* its threads were then in more than one network namespace */
    bool is_priming;     /* its older connections wait for their names to be looked up */
    uint64_t aborted;
};

struct swept {
    uint64_t aborted;
    int err;         /* a failure to list or abort, which has been logged */
    bool is_partial; /* it may have connections in a network namespace that could not be found */
    size_t netns_count;
};

/* The network namespaces in which it may have connections. */
void aborts_find_namespaces(struct sandbox *sandbox, struct namespaces *namespaces);
/* Now. After an edit, `before` is the ruleset that it replaced; else NULL. */
struct swept aborts_sweep(struct sandbox *sandbox, const struct ruleset *before);
/* Within a second, at a pace that one sandbox cannot turn against the others. */
void aborts_sweep_soon(struct sandbox *sandbox);
/* After an attach: first gives older connections the chance to be found under a listed name. */
void aborts_sweep_older(struct sandbox *sandbox, done_fn *done, void *arg);
/* After a restart, when all need one: they are spread out, so that none holds up the loop. */
void aborts_sweep_in_turn(struct sandbox *sandbox);
/* For one that ends. */
void aborts_end(struct sandbox *sandbox);
/* The connections that this daemon has aborted. */
uint64_t aborts_total(void);
