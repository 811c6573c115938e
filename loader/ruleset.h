/* A policy in the kernel's form. It is written whole under a new id before anything
 * points to it. */
#pragma once

#include "loader/kernel.h"
#include "policies/policy.h"
#include "protocol/hosts.h"

struct ruleset {
    uint64_t id; /* 0 until it is written */
    struct policy policy;
    struct hosts hosts; /* granted for as long as the ruleset lasts */
    size_t users;       /* sandboxes that share it */
    /* The daemon sets these when it is first shared. */
    uint64_t serial;
    char *text;   /* the policy's */
    char *recipe; /* see compose_recipe(); or NULL */
    FILE *shown;  /* a long text's policy.txt, which other sandboxes get links to; or NULL */
};

void ruleset_free(struct ruleset *ruleset);
/* On failure nothing of it is left in the maps. */
int ruleset_write(const struct kernel *kernel, const struct ruleset *ruleset);
void ruleset_delete(const struct kernel *kernel, const struct ruleset *ruleset);
/* A file that policy_read_compiled() takes, which the caller closes; or a negative errno. */
int ruleset_file(const struct ruleset *ruleset);
/* Points `config` to it. */
void ruleset_configure(const struct ruleset *ruleset, struct sandbox_config *config);
/* Deletes what a crash left behind: every ruleset whose tag `is_live` does not know. */
void ruleset_prune(const struct kernel *kernel, bool (*is_live)(uint32_t tag));
