#include "policies/limits.h"

#include <sha2.h>

struct rule limit_alone(const struct policy *policy, const struct rule *rule)
{
    struct rule limit = *rule;

    limit.kind = policy_rule_kind(policy, rule);
    limit.deny = true;
    limit.is_additional = rule->is_total;
    limit.allow_private = limit.unchecked = limit.inspects = limit.is_proxy = false;
    limit.path = NULL;
    limit.methods = 0;
    return limit;
}

/* Stored counts go by this, so it must never change. It leaves out the amount,
 * which edits change. */
static uint64_t id_of(const struct policy *policy, const struct rule *rule)
{
    struct rule limit = limit_alone(policy, rule);
    char text[RULE_TEXT_SIZE], digest[SHA256_DIGEST_STRING_LENGTH];

    limit.upload = 1;
    rule_format(&limit, text);
    SHA256Data((const uint8_t *)text, strlen(text), digest)[15] = '\0';
    return strtoull(digest, NULL, 16) + 1;
}

/* Its place, or else the first that is free; LIMITS_MAX if none is. */
static size_t place_of_limit(const struct limits *limits, uint64_t id)
{
    size_t i = 0;

    while (i < LIMITS_MAX && limits->at[i].id && limits->at[i].id != id)
        i++;
    return i;
}

static int add_limits(const struct policy *policy, bool totals, struct limits *limits)
{
    for (size_t i = 0; policy->has_limits && i < policy->count; i++) {
        const struct rule *rule = &policy->rules[i];

        if (!rule->upload || rule->is_total != totals)
            continue;
        uint64_t id = id_of(policy, rule);
        size_t place = place_of_limit(limits, id);

        if (place == LIMITS_MAX)
            return -E2BIG;
        if (!limits->at[place].id || rule->upload < limits->at[place].bytes)
            limits->at[place] = (struct limit){id, rule->upload, rule->period_s, 0};
    }
    return (int)place_of_limit(limits, 0);
}

int limits_gather(const struct policy *policy, struct limits *limits, struct error *error)
{
    *limits = (struct limits){0};
    if (!policy->has_limits)
        return 0;
    int totals = add_limits(policy, true, limits);

    if (totals < 0 || add_limits(policy, false, limits) < 0)
        return fail(error, -E2BIG,
                    "the policy has more than %d upload limits, with the host's; put one on a "
                    "wildcard, or use upload=",
                    LIMITS_MAX);
    return totals;
}

uint32_t limits_found(const struct limits *limits, const struct policy *policy,
                      const struct rule *rule)
{
    return rule->upload ? 1U << (FOUND_LIMITS_SHIFT + place_of_limit(limits, id_of(policy, rule)))
                        : 0;
}
