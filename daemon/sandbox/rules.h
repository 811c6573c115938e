/* Putting a sandbox's spec into force: whole, or not at all. */
#pragma once

#include "daemon/report/changes.h"
#include "daemon/sandbox/aborts.h"

/*
 * Gives a new sandbox the ruleset of its spec. The kernel is not told. It fails if the host's
 * defaults make a request rule idle in a policy that was just typed.
 */
int rules_compose(struct sandbox *sandbox, struct error *error);
/* Points the kernel to that ruleset. With a `cgroup`, and not -1, it attaches the programs too. */
int rules_enforce(struct sandbox *sandbox, int cgroup, struct error *error);

/* What an edit did. */
struct change {
    bool is_typed; /* set by the caller: it fails if it makes a request rule idle */
    struct swept swept;
    struct difference entries;
    struct error unsaved; /* why it could not be stored; else empty */
};

void change_free(struct change *change);

/*
 * An edit: writes the ruleset of `next`, stores `next`, swaps the ruleset in, and aborts what that
 * refuses. It then trades specs with the caller. On failure the sandbox is as it was; but what only
 * narrows takes effect even if it cannot be stored.
 */
int rules_change(struct sandbox *sandbox, struct spec *next, struct change *change,
                 struct error *error);
