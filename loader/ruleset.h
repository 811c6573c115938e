/* A compiled policy in the kernel's maps. It is written whole, under a new id, before any use. */
#pragma once

#include "loader/kernel.h"
#include "protocol/compiled.h"

struct ruleset {
    uint64_t serial; /* the same only for the same policy */
    uint64_t id;     /* in the kernel; or 0 */
    const struct compiled *compiled;
    /* The rest is daemon/sandbox/rulesets.c's. */
    struct blob *blob;
    size_t users; /* sandboxes that share it */
    bool is_written;
    FILE *shown; /* a long text's policy.txt, which other sandboxes get links to; or NULL */
};

/* -EBADMSG for an entry that is malformed. After a failure, part of it may be in the maps. */
int ruleset_write(const struct kernel *kernel, const struct ruleset *ruleset);
void ruleset_delete(const struct kernel *kernel, const struct ruleset *ruleset);
/* The rule that the map more_rules holds for another's `next`, without asking the kernel. */
bool ruleset_next_rule(const struct ruleset *ruleset, uint32_t next, struct kernel_rule *rule);
/* Points `config` to it. */
void ruleset_configure(const struct ruleset *ruleset, struct sandbox_config *config);
/* Deletes what a crash left behind: every ruleset whose tag `is_live` does not know. */
void ruleset_prune(const struct kernel *kernel, bool (*is_live)(uint32_t tag));
