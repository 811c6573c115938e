/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Gathers the evidence on one attempt from the maps, and puts it to bpf/verdict.h.
 *
 * All the frames of a call share 512 bytes, and matching a name takes half. So what needs room is a
 * function of its own, called beside the match and not around it.
 */
#pragma once

#include "bpf/grants.h"
#include "bpf/match.h"
#include "bpf/verdict.h"

/* One attempt, on its way to a verdict and a report. */
struct judgement {
    struct attempt attempt;
    struct evidence evidence;
    struct verdict verdict;
    __u32 name_id;   /* of the granted name that decided, or 0 */
    __u32 recency;   /* of that name: see weigh_fact() */
    __u8 from_hosts; /* no bool: the compiler would index by one, which the verifier cannot bound */
    bool is_opening; /* the verdict is the name check's */
    bool is_by_mark; /* for counting: the datagram goes to the peer in its socket's mark */
};

INLINE bool passes(const struct judgement *judgement)
{
    return judgement->verdict.action != ACTION_REFUSE;
}

INLINE bool is_broker(const struct sandbox_config *sandbox)
{
    return sandbox->flags & CONFIG_BROKER;
}

INLINE __u64 grant_owner(const struct sandbox_config *sandbox, bool from_hosts)
{
    return from_hosts ? sandbox->ruleset : sandbox->id;
}

INLINE const struct name *deciding_name(const struct sandbox_config *sandbox,
                                        const struct judgement *judgement)
{
    return name_find(grant_owner(sandbox, judgement->from_hosts), judgement->name_id, 0);
}

/* Call it after copying that name. If it was deleted meanwhile, the copy may be a neighbour's. */
INLINE void check_copied_name(const struct sandbox_config *sandbox,
                              const struct judgement *judgement, struct name *copy)
{
    if (judgement->name_id && !deciding_name(sandbox, judgement))
        copy->len = 0;
}

INLINE __u32 found_for_name(const struct sandbox_config *sandbox, const struct attempt *attempt,
                            const struct name *name)
{
    return match_name(name, ruleset_tag(sandbox->ruleset), attempt->protocol, attempt->port);
}

/* What the rules say of a granted name. A denial of any name on its CNAME chain counts. */
INLINE __u32 found_for_chain(const struct sandbox_config *sandbox, const struct attempt *attempt,
                             __u64 owner, __u32 id)
{
    __u32 found = found_for_name(sandbox, attempt, name_find(owner, id, 0));

    if (sandbox->flags & CONFIG_DENIES_NO_NAME)
        return found;
#pragma nounroll
    for (__u32 step = 1; step <= CHAIN_MAX; step++) {
        const struct name *alias = name_find(owner, id, step);

        if (!alias)
            break;
        found |= found_for_name(sandbox, attempt, alias) & FOUND_DENY;
    }
    return found;
}

/*
 * Of names that rank the same, the one answered last should decide. That is the one in the first
 * slot. The others are in no order, so among them it is taken to be the one that lasts longest.
 */
GLOBAL int weigh_fact(struct judgement *judgement, __u64 whole_slot, __u32 found, __u32 from_hosts,
                      __u32 number)
{
    if (!judgement)
        return 0;
    union slot slot = {.whole = whole_slot};
    __u32 recency = number == 0 ? SECONDS_LEFT_MAX + 1 : slot.seconds_left;
    struct fact fact = {.found = found,
                        .guard = slot.guard,
                        .is_expired = slot.seconds_left == 0,
                        .is_later = !from_hosts && recency >= judgement->recency};

    if (evidence_add(&judgement->evidence, &judgement->attempt, &fact)) {
        judgement->name_id = slot.name_id;
        judgement->recency = recency;
        judgement->from_hosts = from_hosts;
    }
    return 0;
}

/* Returns the number of the slot to weigh next, which is this one again if it has changed. */
GLOBAL __u32 weigh_slot(const struct sandbox_config *sandbox, struct judgement *judgement,
                        __u32 from_hosts, __u32 number, __u32 now_s)
{
    if (!sandbox || !judgement)
        return number;
    const struct attempt *attempt = &judgement->attempt;
    __u64 owner = grant_owner(sandbox, from_hosts);
    union slot slot = {.whole = slot_read(owner, number, &attempt->addr, now_s)};
    __u32 found = slot.name_id ? found_for_chain(sandbox, attempt, owner, slot.name_id) : 0;

    if (slot_read(owner, number, &attempt->addr, now_s) != slot.whole)
        return number;
    if (slot.name_id)
        weigh_fact(judgement, slot.whole, found, from_hosts, number);
    return slot_after(slot, number);
}

/* Returns whether it got to the end. */
GLOBAL int weigh_grant(const struct sandbox_config *sandbox, struct judgement *judgement,
                       __u32 from_hosts)
{
    __u32 number = 0, now_s = bpf_ktime_get_boot_ns() / NS_PER_S;

#pragma nounroll
    for (__u32 step = 0; step < SLOT_STEPS_MAX && number < ADDRESS_SLOTS; step++)
        number = weigh_slot(sandbox, judgement, from_hosts, number, now_s);
    return number >= ADDRESS_SLOTS;
}

INLINE __u32 found_for_address(const struct sandbox_config *sandbox, const struct attempt *attempt)
{
    if (!sandbox->ruleset)
        return FOUND_DENY;
    if (!sandbox->has_address_rules)
        return 0;
    __u32 found = match_address(&attempt->addr, ruleset_tag(sandbox->ruleset), attempt->protocol,
                                attempt->port);

    return found | (sandbox->flags & CONFIG_BOUNDED ? FOUND_BOUNDED : 0);
}

/* Returns whether names could change the verdict. */
GLOBAL int weigh_address(const struct sandbox_config *sandbox, struct judgement *judgement)
{
    if (!sandbox || !judgement)
        return false;
    __u32 found = found_for_address(sandbox, &judgement->attempt);

    if (is_broker(sandbox))
        judgement->attempt.way = WAY_BROKERS;
    judgement->attempt.is_quarantined = sandbox->flags & CONFIG_QUARANTINED;
    found |= sandbox->flags & CONFIG_DENIES_NO_NAME ? 0 : FOUND_WATCHED;
    judgement->evidence = evidence_start(&judgement->attempt, found);
    judgement->verdict = (struct verdict){0};
    judgement->name_id = 0;
    return evidence_needs_names(&judgement->evidence, !(sandbox->flags & CONFIG_DENIES_NO_NAME));
}

/* The name in a flow's mark, of which the rules say `found`. */
GLOBAL int weigh_mark(struct judgement *judgement, __u32 found, __u32 role, __u32 guard)
{
    if (judgement &&
        evidence_add_mark(&judgement->evidence, &judgement->attempt, found, guard, role))
        judgement->name_id = 0;
    return 0;
}

GLOBAL int conclude(struct judgement *judgement)
{
    if (!judgement)
        return 0;
    judgement->verdict = verdict_of(&judgement->attempt, &judgement->evidence);
    if (!judgement->verdict.by_name)
        judgement->name_id = judgement->evidence.guard = 0;
    return 0;
}

/* `mark` is that of a flow which an earlier ruleset admitted to this destination; else NULL. */
INLINE void judge(const struct sandbox_config *sandbox, struct judgement *judgement,
                  const struct flow *mark)
{
    if (weigh_address(sandbox, judgement)) {
        if (!weigh_grant(sandbox, judgement, false) ||
            (sandbox->has_hosts && !weigh_grant(sandbox, judgement, true)))
            return; /* refused: what it could not see may have been a denial */
        if (mark && mark->name.len)
            weigh_mark(judgement, found_for_name(sandbox, &judgement->attempt, &mark->name),
                       mark->name_role, mark->guard);
    }
    conclude(judgement);
}
