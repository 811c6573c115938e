/*
 * A revision has a compiler work out a sandbox's next policy, and makes that ready to be put in
 * force. Those of one cgroup take turns, so each begins from what the last has left. The loop goes
 * on meanwhile, and the sandbox may end, so a revision knows it only by its id.
 */
#pragma once

#include <sys/queue.h>

#include "daemon/children/compiler.h"
#include "daemon/control/client.h"
#include "daemon/sandbox/rulesets.h"

struct revision {
    /* The caller sets these. */
    uint64_t id; /* of the cgroup; 0 for one that is still to be made */
    const char *op;
    struct client *client; /* whose request the compiler gets too; or NULL */
    bool is_for_new;       /* there is no sandbox yet, and the facts are those of that request */
    bool only_tries;       /* it stops at the compiler's result */
    /* At its turn, these two can change `next`, and add to the call. Each may be NULL. */
    int (*amend)(struct revision *revision);
    int (*add_to_call)(struct revision *revision);
    /* Called once for each start. It keeps its turn until revision_end(). */
    void (*on_ready)(struct revision *revision, int err);

    struct spec next;
    struct sources
        more_sources;   /* whose files it may name, beside those of `next` and the client */
    struct rules rules; /* in the maps, though nothing points to them */
    struct compilation compilation;
    struct error error;
    bool is_withdrawn;

    TAILQ_ENTRY(revision) link;
};

/* It must be on the heap, and may be the first member of something larger. */
void revision_start(struct revision *revision);
/* Begins again, without giving up its turn. */
void revision_retry(struct revision *revision);
/* Frees it. */
void revision_end(struct revision *revision);
/* Whether one for this container has begun, and so has read what is kept of it. */
bool revision_runs_for(const char *container_id);
/* Sets `is_withdrawn` in each of those. */
void revision_withdraw(const char *container_id);

static inline json_object *revision_result(const struct revision *revision, const char *key)
{
    return json_object_object_get(revision->compilation.call.result, key);
}
