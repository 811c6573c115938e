/* A change to a live sandbox, from its revision until the last refused connection is aborted. */
#pragma once

#include "daemon/sandbox/revisions.h"
#include "daemon/sandbox/rules.h"

struct change {
    struct revision revision; /* the caller sets what that needs, up to `amend` */
    const char *what;         /* for the record of changes; or NULL */
    struct client *author;    /* the same; or NULL */
    /* Called once, and the change is then freed. `sandbox` is NULL unless it is in force. */
    void (*done)(struct change *change, struct sandbox *sandbox, int err);
    void *context;

    /* After it is in force, revision.next and revision.rules are what the sandbox had before. */
    struct swept swept;
    /* Why its state, its lasting edits or its container's own policy are not on the disk. */
    struct error unstored, unkept, unrecorded;
    enum if_unstored if_unstored;
    int storing_err;
    struct event *waiter;
};

/* It copies `how`. */
void change_start(const struct change *how);
/* Sees to it that the connections of its timed entries end with them. */
void change_watch_deadline(struct sandbox *sandbox);
