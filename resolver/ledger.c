#include "resolver/ledger.h"

#include <sys/param.h>

#include "resolver/facts.h"
#include "resolver/tree.h"

struct ledgers ledgers;

static void account(struct ledger *ledger, enum holding kind, int change)
{
    ledger->held[kind] += change;
    ledgers.held[kind] += change;
    resolver.counters->names = ledgers.held[HOLDING_NAMES];
    resolver.counters->total.grants = ledgers.held[HOLDING_GRANTS];
    if (ledger->counters)
        ledger->counters->grants = ledger->held[HOLDING_GRANTS];
}

struct ledger *ledger_of(uint64_t owner)
{
    struct ledger *ledger = tree_find(&ledgers.tree, &owner, tree_by_id);

    if (ledger)
        return ledger;
    ledger = xcalloc(1, sizeof(*ledger));
    ledger->owner = owner;
    TAILQ_INIT(&ledger->by_renewal);
    tree_add(&ledgers.tree, ledger, tree_by_id);
    LIST_INSERT_HEAD(&ledgers.all, ledger, all);
    ledgers.count++;
    return ledger;
}

void ledger_free(struct ledger *ledger)
{
    while (!TAILQ_EMPTY(&ledger->by_renewal))
        ledger_delete_grant(ledger, TAILQ_FIRST(&ledger->by_renewal));
    tree_remove(&ledgers.tree, ledger, tree_by_id);
    LIST_REMOVE(ledger, all);
    ledgers.count--;
    free(ledger);
}

void ledger_count_in(struct ledger *ledger, struct dns_sandbox_counters *counters)
{
    ledger->counters = counters;
    account(ledger, HOLDING_GRANTS, 0);
}

struct held_name *ledger_find_name(const struct ledger *ledger, const char *text)
{
    return tree_find(&ledger->names, &text, tree_by_name);
}

struct held_name *ledger_adopt_name(struct ledger *ledger, const char *text, uint32_t id)
{
    size_t size = strlen(text) + 1;
    struct held_name *name = must(malloc(sizeof(*name) + size));

    *name = (struct held_name){.text = name->storage, .id = id, .holders = 1};
    memcpy(name->storage, text, size);
    tree_add(&ledger->names, name, tree_by_name);
    account(ledger, HOLDING_NAMES, 1);
    return name;
}

int ledger_add_name(struct ledger *ledger, const char *text, struct held_name **name)
{
    int err;

    /* Once the ids have wrapped, some are still in use. */
    do {
        ledger->last_id = MAX(ledger->last_id + 1, 1);
        err = facts_add_name(ledger->owner, ledger->last_id, text);
    } while (err == -EEXIST);
    if (!err)
        *name = ledger_adopt_name(ledger, text, ledger->last_id);
    return err;
}

void ledger_release_name(struct ledger *ledger, struct held_name *name)
{
    if (--name->holders > 0)
        return;
    facts_delete_name(ledger->owner, name->id);
    tree_remove(&ledger->names, name, tree_by_name);
    account(ledger, HOLDING_NAMES, -1);
    free(name);
}

struct held_grant *ledger_find_grant(const struct ledger *ledger, const struct addr *addr)
{
    return tree_find(&ledger->grants, addr, tree_by_address);
}

static void release_slots(struct ledger *ledger, struct held_grant *grant)
{
    for (size_t i = 0; i < grant->count; i++)
        ledger_release_name(ledger, grant->slots[i].name);
    free(grant->slots);
}

void ledger_adopt_grant(struct ledger *ledger, const struct addr *addr,
                        const struct held_slot *slots, size_t count)
{
    struct held_grant *grant = ledger_find_grant(ledger, addr);

    if (!grant) {
        grant = xcalloc(1, sizeof(*grant));
        grant->addr = *addr;
        tree_add(&ledger->grants, grant, tree_by_address);
        TAILQ_INSERT_TAIL(&ledger->by_renewal, grant, by_renewal);
        account(ledger, HOLDING_GRANTS, 1);
    }
    for (size_t i = 0; i < count; i++)
        slots[i].name->holders++;
    release_slots(ledger, grant);
    grant->slots =
        memcpy(xreallocarray(NULL, count, sizeof(*slots)), slots, count * sizeof(*slots));
    grant->count = count;
}

int ledger_set_grant(struct ledger *ledger, const struct addr *addr, const struct held_slot *slots,
                     size_t count)
{
    struct grant value = {0};

    for (size_t i = 0; i < count; i++) {
        value.slots[i] = (struct grant_slot){slots[i].name->id, slots[i].expires_s};
        value.guards[i] = slots[i].guard;
    }
    int err = facts_set_grant(ledger->owner, addr, &value);

    if (!err)
        ledger_adopt_grant(ledger, addr, slots, count);
    return err;
}

void ledger_renew_grant(struct ledger *ledger, struct held_grant *grant)
{
    TAILQ_REMOVE(&ledger->by_renewal, grant, by_renewal);
    TAILQ_INSERT_TAIL(&ledger->by_renewal, grant, by_renewal);
}

void ledger_delete_grant(struct ledger *ledger, struct held_grant *grant)
{
    facts_delete_grant(ledger->owner, &grant->addr);
    release_slots(ledger, grant);
    tree_remove(&ledger->grants, grant, tree_by_address);
    TAILQ_REMOVE(&ledger->by_renewal, grant, by_renewal);
    account(ledger, HOLDING_GRANTS, -1);
    free(grant);
}

uint32_t held_grant_expiry(const struct held_grant *grant)
{
    uint32_t last = 0;

    for (size_t i = 0; i < grant->count; i++)
        last = MAX(last, grant->slots[i].expires_s);
    return last;
}
