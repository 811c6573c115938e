#include "resolver/grants/eviction.h"

#define EVICTIONS_MAX 1024 /* grants deleted at a time */
#define PASSED_OVER_MAX 64 /* grants that shut their address, in the search for one to delete */

uint32_t map_budget[HOLDING_KINDS] = {
    [HOLDING_GRANTS] = GRANTS_MAX - HOSTS_RESERVE,
    [HOLDING_NAMES] = NAMES_MAX - HOSTS_RESERVE,
};

static void evict(struct grant_table *table, struct held_grant *grant)
{
    TALLY(table->counters, grants_evicted, 1);
    table_delete_grant(table, grant);
}

static size_t evict_expired_of(struct grant_table *table, uint32_t now_s, size_t max)
{
    struct held_grant *grant = TAILQ_FIRST(&table->by_renewal), *next;
    size_t evicted = 0;

    for (; grant && evicted < max; grant = next) {
        next = TAILQ_NEXT(grant, by_renewal);
        if (held_grant_expiry(grant) <= now_s) {
            evict(table, grant);
            evicted++;
        }
    }
    return evicted;
}

/*
 * Expired grants stay until their room is needed, since they name addresses in the log. Looking
 * through them all is slow, so a search that reaches the end is the last for that second.
 */
static bool evict_expired(void)
{
    static uint32_t clean_at_s;
    uint32_t now_s = (uint32_t)(resolver.now_ns / NS_PER_S);
    struct grant_table *table;
    size_t evicted = 0;

    if (now_s == clean_at_s)
        return false;
    LIST_FOREACH (table, &grant_tables.all, all)
        if (table->counters)
            evicted += evict_expired_of(table, now_s, EVICTIONS_MAX - evicted);
    if (evicted < EVICTIONS_MAX)
        clean_at_s = now_s;
    return evicted > 0;
}

static bool shuts(const struct grant_table *table, const struct held_grant *grant)
{
    for (size_t i = 0; i < grant->count; i++)
        if (table_slot_shuts(table, &grant->addr, &grant->slots[i]))
            return true;
    return false;
}

/* Evicts the least recently renewed, but none whose loss would open what a `!` name has shut. */
static bool evict_oldest(struct grant_table *table)
{
    for (int i = 0; i < PASSED_OVER_MAX; i++) {
        struct held_grant *oldest = TAILQ_FIRST(&table->by_renewal);

        if (!shuts(table, oldest)) {
            evict(table, oldest);
            return true;
        }
        table_renew_grant(table, oldest);
    }
    return false;
}

/* A sandbox under an equal share takes from the biggest holder, if that one is over it. */
static bool take_from_biggest(const struct grant_table *taker, enum holding kind)
{
    uint32_t most = map_budget[kind] / grant_tables.count;
    struct grant_table *table, *biggest = NULL;

    if (taker->held[kind] >= most)
        return false;
    LIST_FOREACH (table, &grant_tables.all, all) {
        if (table->counters && table->held[kind] > most) {
            biggest = table;
            most = table->held[kind];
        }
    }
    if (!biggest)
        return false;
    /* A name goes only with the last grant that holds it. Denials give no right to more room. */
    while (biggest->held[kind] == most)
        if (!evict_oldest(biggest))
            evict(biggest, TAILQ_FIRST(&biggest->by_renewal));
    return true;
}

static int evict_on_host(const struct grant_table *table, enum holding kind, uint32_t count)
{
    while (grant_tables.held[kind] + count > map_budget[kind])
        if (!evict_expired() && !take_from_biggest(table, kind))
            return -ENOSPC;
    return 0;
}

int evict_for(struct grant_table *table, enum holding kind, uint32_t count)
{
    while (kind == HOLDING_GRANTS && table->addresses >= resolver.limits.max_grants)
        if (!evict_oldest(table))
            return -ENOSPC;
    return evict_on_host(table, kind, count);
}

int evict_for_page(struct grant_table *table)
{
    uint32_t further = table->held[HOLDING_GRANTS] - table->addresses;

    return further < resolver.limits.max_grants ? evict_on_host(table, HOLDING_GRANTS, 1) : -ENOSPC;
}
