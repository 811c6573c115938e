#include "recorder/policies.h"

#include <sys/queue.h>

#include "policies/packed.h"

#define KEPT_MAX 64
#define KEPT_RULES_MAX 1000000 /* the daemon's own budget for long policies */

struct kept {
    TAILQ_ENTRY(kept) link;
    uint64_t serial;
    struct policy policy;
};

/* The one that was used last comes first. */
static TAILQ_HEAD(kept_list, kept) all = TAILQ_HEAD_INITIALIZER(all);
static size_t count, rule_count;

static void forget(struct kept *kept)
{
    TAILQ_REMOVE(&all, kept, link);
    count--;
    rule_count -= kept->policy.count;
    policy_free(&kept->policy);
    free(kept);
}

const struct policy *policies_get(uint64_t serial, int file)
{
    struct policy policy = {0};
    struct kept *kept;

    TAILQ_FOREACH (kept, &all, link)
        if (serial && kept->serial == serial)
            break;
    if (kept) {
        TAILQ_REMOVE(&all, kept, link);
    } else if (policy_read_compiled(&policy, file) == 0) {
        kept = xcalloc(1, sizeof(*kept));
        *kept = (struct kept){.serial = serial, .policy = policy};
        count++;
        rule_count += policy.count;
    } else {
        return NULL;
    }
    TAILQ_INSERT_HEAD(&all, kept, link);
    while (count > KEPT_MAX || (count > 1 && rule_count > KEPT_RULES_MAX))
        forget(TAILQ_LAST(&all, kept_list)); /* NOLINT(clang-analyzer-unix.Malloc) */
    return &kept->policy;
}
