#include "resolver/room.h"

#define SWEEP_MAX 1024 /* grants deleted at a time */

uint32_t room_budget[HOLDING_KINDS] = {
    [HOLDING_GRANTS] = GRANTS_MAX - HOSTS_RESERVE,
    [HOLDING_NAMES] = NAMES_MAX - HOSTS_RESERVE,
};

static void evict(struct ledger *ledger, struct held_grant *grant)
{
    TALLY(ledger->counters, grants_evicted, 1);
    ledger_delete_grant(ledger, grant);
}

static size_t sweep_ledger(struct ledger *ledger, uint32_t now_s, size_t max)
{
    struct held_grant *grant = TAILQ_FIRST(&ledger->by_renewal), *next;
    size_t swept = 0;

    for (; grant && swept < max; grant = next) {
        next = TAILQ_NEXT(grant, by_renewal);
        if (held_grant_expiry(grant) <= now_s) {
            evict(ledger, grant);
            swept++;
        }
    }
    return swept;
}

/*
 * Expired grants stay until their room is needed, since they name addresses in the log. Looking
 * through them all is slow, so a sweep that reaches the end is the last for that second.
 */
static bool sweep_expired(void)
{
    static uint32_t clean_at_s;
    uint32_t now_s = (uint32_t)(resolver.now_ns / NS_PER_S);
    struct ledger *ledger;
    size_t swept = 0;

    if (now_s == clean_at_s)
        return false;
    LIST_FOREACH (ledger, &ledgers.all, all)
        if (ledger->counters)
            swept += sweep_ledger(ledger, now_s, SWEEP_MAX - swept);
    if (swept < SWEEP_MAX)
        clean_at_s = now_s;
    return swept > 0;
}

/* A sandbox under an equal share takes from the biggest holder, if that one is over it. */
static bool take_from_biggest(const struct ledger *taker, enum holding kind)
{
    uint32_t most = room_budget[kind] / ledgers.count;
    struct ledger *ledger, *biggest = NULL;

    if (taker->held[kind] >= most)
        return false;
    LIST_FOREACH (ledger, &ledgers.all, all) {
        if (ledger->counters && ledger->held[kind] > most) {
            biggest = ledger;
            most = ledger->held[kind];
        }
    }
    if (!biggest)
        return false;
    /* A name goes only with the last grant that holds it. */
    while (biggest->held[kind] == most)
        evict(biggest, TAILQ_FIRST(&biggest->by_renewal));
    return true;
}

int room_make(struct ledger *ledger, enum holding kind)
{
    while (kind == HOLDING_GRANTS && ledger->held[kind] >= resolver.limits.max_grants)
        evict(ledger, TAILQ_FIRST(&ledger->by_renewal));
    while (ledgers.held[kind] >= room_budget[kind])
        if (!sweep_expired() && !take_from_biggest(ledger, kind))
            return -ENOSPC;
    return 0;
}
