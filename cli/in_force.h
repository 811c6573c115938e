/* The policies of live sandboxes, fetched from the daemon as they are needed. */
#pragma once

#include "base/array.h"
#include "policies/policy.h"

struct held_policy {
    uint64_t ruleset;
    struct policy policy;
};

/* Zeroed, it is empty. It holds a few policies, or one large one. */
struct in_force {
    struct ARRAY(struct held_policy) held;
    size_t rule_count;
    uint64_t fetches;
};

void in_force_free(struct in_force *in_force);
/*
 * For the sandbox with that cgroup id, whose "ruleset" the daemon gave as that. Good until the next
 * call. NULL if it has ended, or has been edited since.
 */
const struct policy *in_force_get(struct in_force *in_force, uint64_t id, uint64_t ruleset);
