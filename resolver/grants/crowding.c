#include "resolver/grants/crowding.h"

/* What a slot does under today's policy. */
struct effect {
    struct match match; /* its `rule` is NULL unless the slot can admit a new connection */
    uint64_t shuts;
    bool is_known;
};

struct crowd {
    const struct grant_table *table;
    const struct addr *addr;
    const struct held_slot *slots;
    size_t count;
    struct effect *effects;
};

/* Matching is slow, so it waits until it is needed. */
static const struct effect *effect_of(const struct crowd *crowd, size_t at)
{
    const struct held_slot *slot = &crowd->slots[at];
    struct effect *effect = &crowd->effects[at];

    if (effect->is_known)
        return effect;
    *effect = (struct effect){policy_match_chain(crowd->table->policy, slot->name->chain, 0, 0),
                              table_slot_shuts(crowd->table, crowd->addr, slot), true};
    if ((effect->match.found & FOUND_DENY) || held_slot_has_expired(slot))
        effect->match.rule = NULL;
    return effect;
}

static enum worth worth_beside(const struct crowd *crowd, size_t at, size_t heir)
{
    const struct effect *own = effect_of(crowd, at), *other = effect_of(crowd, heir);

    if (other->shuts != own->shuts)
        return WORTH_KEEPING;
    /* An heir gets the time too, which must not prolong a port that only the heir opens. */
    if (!own->match.rule)
        return other->match.rule && crowd->slots[heir].expires_s < crowd->slots[at].expires_s
                   ? WORTH_KEEPING
                   : WORTH_SAME_RULE;
    if (!other->match.rule || other->match.openings != own->match.openings ||
        other->match.denials != own->match.denials ||
        crowd->slots[heir].guard != crowd->slots[at].guard)
        return WORTH_KEEPING;
    return other->match.rule == own->match.rule ? WORTH_SAME_RULE : WORTH_SAME_PORTS;
}

/* Only a later slot can be the heir, as a connection may be past the earlier ones. */
static struct spare_slot appraise(const struct crowd *crowd, size_t at)
{
    const struct effect *own = effect_of(crowd, at);
    struct spare_slot spare = {at, at, WORTH_KEEPING};

    if (!own->match.rule && !own->shuts)
        spare.worth = WORTH_NOTHING;
    for (size_t heir = crowd->count - 1; heir > at && spare.worth > WORTH_SAME_RULE; heir--) {
        enum worth worth = worth_beside(crowd, at, heir);

        if (worth < spare.worth)
            spare = (struct spare_slot){at, heir, worth};
    }
    return spare;
}

static bool goes_sooner(const struct held_slot *slot, const struct held_slot *other)
{
    bool has_expired = held_slot_has_expired(slot);

    return has_expired == held_slot_has_expired(other) ? slot->age > other->age : has_expired;
}

struct spare_slot crowding_least_needed(const struct grant_table *table, const struct addr *addr,
                                        const struct held_slot *slots, size_t count)
{
    AUTO_FREE struct effect *effects = xcalloc(count, sizeof(*effects));
    const struct crowd crowd = {table, addr, slots, count, effects};
    size_t first = 1;

    for (size_t at = 2; at < count; at++)
        if (goes_sooner(&slots[at], &slots[first]))
            first = at;
    struct spare_slot least = appraise(&crowd, first);

    if (least.worth <= WORTH_SAME_RULE)
        return least;
    for (size_t at = 1; at < count; at++) {
        struct spare_slot spare = appraise(&crowd, at);

        if (spare.worth < least.worth ||
            (spare.worth == least.worth && goes_sooner(&slots[at], &slots[least.at])))
            least = spare;
    }
    return least;
}
