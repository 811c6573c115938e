#include "resolver/grants/granting.h"

#include <sys/param.h>

#include "resolver/grants/crowding.h"
#include "resolver/grants/eviction.h"

/* A grant is written to last 1/16 longer than it must, and not again until that is used up. */
#define SLACK_DIVISOR 16

static int hold_name(struct granting *granting)
{
    if (granting->held)
        return 0;
    granting->held = table_find_name(granting->table, granting->chain);
    if (granting->held) {
        granting->held->holders++;
        return 0;
    }
    int err = evict_for(granting->table, HOLDING_NAMES, chain_length(granting->chain));

    return err ? err : table_add_name(granting->table, granting->chain, &granting->held);
}

void granting_end(struct granting *granting)
{
    if (granting->held)
        table_release_name(granting->table, TAKE(granting->held));
}

/*
 * Finds a later slot for the name in the first, unless that name may go. `slots` has room for one
 * more. Returns the new count, or -ENOSPC.
 */
static int move_first_on(struct grant_table *table, const struct addr *addr,
                         struct held_slot *slots, size_t count)
{
    for (size_t at = count - 1; at > 0; at--) {
        if (slots[at].name == slots[0].name) {
            slots[at] =
                (struct held_slot){slots[0].name, MAX(slots[0].expires_s, slots[at].expires_s),
                                   slots[0].guard, slots[0].age};
            return (int)count;
        }
    }
    slots[count] = slots[0];
    if (count < GRANT_SLOTS)
        return (int)count + 1;
    struct spare_slot spare = crowding_least_needed(table, addr, slots, count + 1);
    /* The broker asks whether the very name that it was shown was looked up as this address. */
    enum worth worth_room = table->policy->uses_broker ? WORTH_SAME_RULE : WORTH_SAME_PORTS;

    /* A name that must stay would remain the oldest, and have every answer search all the slots. */
    for (size_t at = 1; spare.worth == WORTH_SAME_RULE && at < count; at++)
        if (slots[at].age > slots[spare.at].age)
            slots[at].age = 0;
    if (spare.worth >= worth_room && count < HELD_SLOTS_MAX &&
        (count % GRANT_SLOTS != 0 || evict_for_page(table) == 0))
        return (int)count + 1;
    if (spare.worth == WORTH_KEEPING)
        return -ENOSPC;
    /* The port stays open, or shut, for as long as the name that goes would have kept it so. */
    slots[spare.heir].expires_s = MAX(slots[spare.heir].expires_s, slots[spare.at].expires_s);
    slots[spare.at] = slots[count];
    return (int)count;
}

/* A name's new chain takes the place of its old one, unless that has shut the address. */
static bool replaces(const struct grant_table *table, const struct addr *addr,
                     const struct held_slot *new, const struct held_slot *old)
{
    return new->name == old->name ||
           (chain_compare_heads(new->name->chain, old->name->chain) == 0 &&
            !table_slot_shuts(table, addr, old));
}

/* Puts `latest` in the first slot. No other name moves but the one that was there. */
static int write_slots(struct grant_table *table, const struct addr *addr, struct held_slot latest,
                       const struct held_grant *old)
{
    struct held_slot slots[HELD_SLOTS_MAX + 1] = {latest};
    size_t count = old->count;
    bool has_slot = false;

    for (size_t i = 0; i < count; i++)
        if (replaces(table, addr, &latest, &old->slots[i]))
            latest.expires_s = MAX(latest.expires_s, old->slots[i].expires_s);
    for (size_t i = 0; i < count; i++) {
        slots[i] = old->slots[i];
        slots[i].age += slots[i].age < UINT16_MAX;
        if (replaces(table, addr, &latest, &slots[i]))
            slots[i] = latest;
        has_slot |= slots[i].name == latest.name;
    }
    int used = slots[0].name == latest.name ? (int)count : move_first_on(table, addr, slots, count);

    /* Being first only settles a tie between names, which is not worth a failed answer. */
    if (used < 0)
        return has_slot ? table_set_grant(table, addr, slots, count) : used;
    slots[0] = latest;
    return table_set_grant(table, addr, slots, (size_t)used);
}

int granting_add(struct granting *granting, const struct addr *addr, enum guard guard)
{
    uint32_t needed_s = (uint32_t)(resolver.now_ns / NS_PER_S) + 1 + granting->seconds;
    int err = hold_name(granting);

    if (err)
        return err;
    struct held_grant *grant = table_find_grant(granting->table, addr);
    struct held_slot slot = {granting->held, needed_s + granting->seconds / SLACK_DIVISOR, guard,
                             0};

    if (!grant) {
        err = evict_for(granting->table, HOLDING_GRANTS, 1);
        return err ? err : table_set_grant(granting->table, addr, &slot, 1);
    }
    const struct held_slot *first = &grant->slots[0];

    table_renew_grant(granting->table, grant);
    if (first->name == slot.name && first->guard == guard && first->expires_s >= needed_s)
        return 0;
    return write_slots(granting->table, addr, slot, grant);
}

static bool is_stale(const struct addr *addr, const struct answer *answer)
{
    for (size_t i = 0; i < answer_address_count(answer); i++) {
        struct addr current = answer_address(answer, i);

        if (addr_equal(addr, &current))
            return false;
    }
    return addr_is_v4(addr) == (answer->type == LDNS_RR_TYPE_A);
}

static int end_if_stale(struct grant_table *table, struct held_grant *grant, const char *name,
                        const struct answer *answer)
{
    struct held_slot slots[HELD_SLOTS_MAX];
    size_t count = grant->count;
    bool has_name = false;

    /* The engine passes other names on, and those may get another answer each time. */
    if (!name_is_local(name) && addr_guard(&grant->addr) == GUARD_NONE)
        return 0;
    /* No name may leave its slot for an earlier one, so a gap gets a copy of the next. */
    for (size_t i = count; i-- > 0;) {
        bool is_it = chain_compare_heads(grant->slots[i].name->chain, name) == 0;

        if (is_it && i + 1 == count)
            count--;
        else
            slots[i] = is_it ? slots[i + 1] : grant->slots[i];
        has_name |= is_it;
    }
    if (!has_name || !is_stale(&grant->addr, answer))
        return 0;
    if (count > 0)
        return table_set_grant(table, &grant->addr, slots, count);
    table_delete_grant(table, grant);
    return 0;
}

int granting_end_stale(struct grant_table *table, const char *name, const struct answer *answer)
{
    struct held_grant *grant = table_knows(table, name) ? TAILQ_FIRST(&table->by_renewal) : NULL;
    int err = 0;

    for (struct held_grant *next; grant && !err; grant = next) {
        next = TAILQ_NEXT(grant, by_renewal);
        err = end_if_stale(table, grant, name, answer);
    }
    return err;
}
