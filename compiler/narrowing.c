#include "compiler/narrowing.h"

#include "policies/ceiling.h"

/* Without the allow entries that end at a time which one of `before` has. */
static struct policy without_timed(const struct policy *policy, const struct policy *before)
{
    struct policy lasting = {.is_bounded = policy->is_bounded};

    for (size_t i = 0; i < policy->count; i++) {
        const struct rule *rule = &policy->rules[i];
        bool is_timed = false;

        for (size_t k = 0; rule->deadline_ns && !rule->deny && !is_timed && k < before->count; k++)
            is_timed = before->rules[k].deadline_ns == rule->deadline_ns;
        if (!is_timed)
            policy_add(&lasting, rule);
    }
    policy_seal(&lasting);
    return lasting;
}

bool change_narrows(const struct change *change)
{
    /* Or an image could keep a lockdown away by having a denial or a limit to lose. */
    if (change->is_lockdown)
        return true;
    if (change->must_not_last || !policy_is_within(change->after, change->before))
        return false;
    /* To make something last longer is to widen, so the same must hold once timed entries end. */
    AUTO_POLICY struct policy before = without_timed(change->before, change->before);
    AUTO_POLICY struct policy after = without_timed(change->after, change->before);

    return policy_is_within(&after, &before);
}

static struct policy without(const struct policy *policy, const struct policy *removed)
{
    struct policy rest = {0};

    policy_add_all(&rest, policy);
    policy_remove_all(&rest, removed);
    return rest;
}

/* bare-names changes what the defaults and the edits mean too, so a change of it never passes. */
static void hold_back(struct policy *next, const struct policy *now, const struct policy *removed,
                      struct policy *held_back)
{
    AUTO_POLICY struct policy wanted = without(next, removed);
    AUTO_POLICY struct policy before = without(now, removed);
    AUTO_POLICY struct policy excess = policy_excess(&wanted, &before);
    bool has_same_setting = wanted.bare_subtree == before.bare_subtree;
    struct policy *kept = has_same_setting ? &wanted : &before;
    size_t source_bytes = next->source_bytes;

    if (has_same_setting && excess.count == 0)
        return;
    policy_add_all(held_back, &excess);
    if (!has_same_setting)
        policy_add(held_back, &(struct rule){.kind = RULE_BARE_SUBTREE, .protocols = PROTOCOL_ALL});
    policy_seal(held_back);
    policy_intersect(kept, has_same_setting ? &before : &wanted);
    policy_free(next);
    *next = *kept;
    next->source_bytes = source_bytes;
    *kept = (struct policy){0};
}

void narrowing_hold_back(struct terms *next, const struct terms *now, struct policy *held_back)
{
    hold_back(&next->given, &now->given, &now->removed, held_back);
    if (next->spec.is_updated)
        hold_back(&next->own, &now->own, &(struct policy){0}, held_back);
}
