/* The compiled policies. Sandboxes whose rules, deadlines and hosts are the same share one. */
#pragma once

#include "daemon/sandbox/blobs.h"
#include "loader/ruleset.h"

/* What a compiler has made for one sandbox. Each member is shared, and may be NULL. */
struct rules {
    struct ruleset *ruleset;
    struct blob *terms, *lasting; /* see enum compiled_file */
};

void rules_release(struct rules *rules);
/* Whether storing them and writing them to the maps could hold up the loop. */
bool rules_are_long(const struct rules *rules);
int rules_store(const struct rules *rules);

/* For a sandbox whose policy is not known. It has no file, and is in no map. */
extern struct ruleset ruleset_of_nothing;

/* Takes over a user of the blob. NULL if that is no compiled policy of this release. */
struct ruleset *rulesets_share(struct blob *blob);
/* Gives it an id and room in the maps, unless it has them. `replaced` is about to go, or NULL. */
int rulesets_reserve(struct ruleset *ruleset, const struct ruleset *replaced, struct error *error);
/* With its last user it leaves the maps, once no program can be reading it. */
void rulesets_release(struct ruleset *ruleset);
/* A file that policy_read_compiled() takes, which the caller closes; or a negative errno. */
int ruleset_file(const struct ruleset *ruleset);

/* Whether it has any of these bits of enum trait. */
static inline bool ruleset_has(const struct ruleset *ruleset, unsigned traits)
{
    return ruleset->compiled->traits & traits;
}

/* After a restart: keeps what the kernel still points to, until rulesets_prune(). */
void rulesets_hold_live(void);
/* Deletes from the maps every ruleset that is not in use, and that no cgroup points to. */
void rulesets_prune(void);
