#include "resolver/grants/table.h"

#include <sys/param.h>

#include "base/tree.h"
#include "policies/judge.h"
#include "resolver/grants/maps.h"

struct grant_tables grant_tables;

static void account(struct grant_table *table, enum holding kind, int change)
{
    table->held[kind] += change;
    grant_tables.held[kind] += change;
    resolver.counters->names = grant_tables.held[HOLDING_NAMES];
    resolver.counters->total.grants = grant_tables.held[HOLDING_GRANTS];
    if (table->counters)
        table->counters->grants = table->held[HOLDING_GRANTS];
}

struct grant_table *table_of(uint64_t owner)
{
    struct grant_table *table = tree_find(&grant_tables.tree, &owner, tree_by_id);

    if (table)
        return table;
    table = xcalloc(1, sizeof(*table));
    table->owner = owner;
    TAILQ_INIT(&table->by_renewal);
    tree_add(&grant_tables.tree, table, tree_by_id);
    LIST_INSERT_HEAD(&grant_tables.all, table, all);
    grant_tables.count++;
    return table;
}

void table_free(struct grant_table *table)
{
    while (!TAILQ_EMPTY(&table->by_renewal))
        table_delete_grant(table, TAILQ_FIRST(&table->by_renewal));
    tree_remove(&grant_tables.tree, table, tree_by_id);
    LIST_REMOVE(table, all);
    grant_tables.count--;
    free(table);
}

void table_serve(struct grant_table *table, const struct policy *policy,
                 struct dns_sandbox_counters *counters)
{
    table->policy = policy;
    table->counters = counters;
    account(table, HOLDING_GRANTS, 0);
}

struct held_name *table_find_name(const struct grant_table *table, const char *chain)
{
    return tree_find(&table->names, &chain, tree_by_name);
}

static int by_head(const void *a, const void *b)
{
    return chain_compare_heads(*(const char *const *)a, *(const char *const *)b);
}

bool table_knows(const struct grant_table *table, const char *name)
{
    return tree_find(&table->names, &name, by_head) != NULL;
}

struct held_name *table_adopt_name(struct grant_table *table, const char *chain, uint32_t id)
{
    size_t size = strlen(chain) + 1;
    struct held_name *name = must(malloc(sizeof(*name) + size));

    *name = (struct held_name){.chain = name->storage, .id = id, .holders = 1};
    memcpy(name->storage, chain, size);
    tree_add(&table->names, name, tree_by_name);
    account(table, HOLDING_NAMES, (int)chain_length(chain));
    return name;
}

/* Deletes the first `key.step` names of a chain. */
static void delete_steps(struct name_key key)
{
    while (key.step-- > 0)
        maps_delete_name(key);
}

static int add_steps(struct name_key key, const char *chain)
{
    char name[NAME_LEN_MAX + 1];

    for (; chain; key.step++) {
        chain = chain_next(chain, name);
        int err = maps_add_name(key, name);

        if (err) {
            delete_steps(key);
            return err;
        }
    }
    return 0;
}

int table_add_name(struct grant_table *table, const char *chain, struct held_name **name)
{
    int err;

    /* Once the ids have wrapped, some are still in use. */
    do {
        table->last_id = MAX(table->last_id + 1, 1);
        err = add_steps((struct name_key){table->owner, table->last_id, 0}, chain);
    } while (err == -EEXIST);
    if (!err)
        *name = table_adopt_name(table, chain, table->last_id);
    return err;
}

void table_release_name(struct grant_table *table, struct held_name *name)
{
    if (--name->holders > 0)
        return;
    uint32_t length = chain_length(name->chain);

    delete_steps((struct name_key){table->owner, name->id, length});
    tree_remove(&table->names, name, tree_by_name);
    account(table, HOLDING_NAMES, -(int)length);
    free(name);
}

struct held_grant *table_find_grant(const struct grant_table *table, const struct addr *addr)
{
    return tree_find(&table->grants, addr, tree_by_address);
}

static void release_slots(struct grant_table *table, struct held_grant *grant)
{
    for (size_t i = 0; i < grant->count; i++)
        table_release_name(table, grant->slots[i].name);
    free(grant->slots);
}

static size_t pages_for(size_t slots)
{
    return (slots + GRANT_SLOTS - 1) / GRANT_SLOTS;
}

void table_adopt_grant(struct grant_table *table, const struct addr *addr,
                       const struct held_slot *slots, size_t count)
{
    struct held_grant *grant = table_find_grant(table, addr);

    if (!grant) {
        grant = xcalloc(1, sizeof(*grant));
        grant->addr = *addr;
        tree_add(&table->grants, grant, tree_by_address);
        table->addresses++;
        TAILQ_INSERT_TAIL(&table->by_renewal, grant, by_renewal);
    }
    account(table, HOLDING_GRANTS, (int)pages_for(count) - (int)pages_for(grant->count));
    for (size_t i = 0; i < count; i++)
        slots[i].name->holders++;
    release_slots(table, grant);
    grant->slots =
        memcpy(xreallocarray(NULL, count, sizeof(*slots)), slots, count * sizeof(*slots));
    grant->count = count;
}

static struct grant page_of(const struct held_slot *slots, size_t count, size_t page)
{
    struct grant value = {0};

    for (size_t i = 0, at = page * GRANT_SLOTS; i < GRANT_SLOTS && at < count; i++, at++) {
        value.slots[i] = (struct grant_slot){slots[at].name->id, slots[at].expires_s};
        value.guards[i] = slots[at].guard;
    }
    return value;
}

static int write_page(const struct grant_table *table, const struct addr *addr, size_t page,
                      const struct grant *value, const struct grant *before)
{
    if (memcmp(value, before, sizeof(*value)) == 0)
        return 0;
    if (value->slots[0].name_id)
        return maps_set_grant(grant_page_owner(table->owner, page), addr, value);
    maps_delete_grant(grant_page_owner(table->owner, page), addr);
    return 0;
}

/* The last page first, so that a name is on a later page before it leaves the first. */
int table_set_grant(struct grant_table *table, const struct addr *addr,
                    const struct held_slot *slots, size_t count)
{
    const struct held_grant *old = table_find_grant(table, addr) ?: &(struct held_grant){0};
    size_t pages = pages_for(MAX(count, old->count)), page = pages;
    int err = 0;

    while (!err && page-- > 0) {
        struct grant value = page_of(slots, count, page),
                     before = page_of(old->slots, old->count, page);

        err = write_page(table, addr, page, &value, &before);
    }
    while (err && ++page < pages) {
        struct grant value = page_of(slots, count, page),
                     before = page_of(old->slots, old->count, page);

        write_page(table, addr, page, &before, &value);
    }
    if (!err)
        table_adopt_grant(table, addr, slots, count);
    return err;
}

void table_renew_grant(struct grant_table *table, struct held_grant *grant)
{
    TAILQ_REMOVE(&table->by_renewal, grant, by_renewal);
    TAILQ_INSERT_TAIL(&table->by_renewal, grant, by_renewal);
}

void table_delete_grant(struct grant_table *table, struct held_grant *grant)
{
    for (size_t page = 0; page < pages_for(grant->count); page++)
        maps_delete_grant(grant_page_owner(table->owner, page), &grant->addr);
    release_slots(table, grant);
    tree_remove(&table->grants, grant, tree_by_address);
    table->addresses--;
    TAILQ_REMOVE(&table->by_renewal, grant, by_renewal);
    account(table, HOLDING_GRANTS, -(int)pages_for(grant->count));
    free(grant);
}

uint32_t held_grant_expiry(const struct held_grant *grant)
{
    uint32_t last = 0;

    for (size_t i = 0; i < grant->count; i++)
        last = MAX(last, grant->slots[i].expires_s);
    return last;
}

uint64_t table_chain_shuts(const struct grant_table *table, const struct addr *addr,
                           const char *chain)
{
    const struct policy *policy = table->policy;

    if (!policy || !policy->denies_names ||
        policy_judge_address(policy, addr, 0, 0).verdict.action == ACTION_REFUSE)
        return 0;
    return policy_match_chain(policy, chain, 0, 0).denials;
}

bool held_slot_has_expired(const struct held_slot *slot)
{
    return resolver.now_ns / NS_PER_S >= slot->expires_s;
}

uint64_t table_slot_shuts(const struct grant_table *table, const struct addr *addr,
                          const struct held_slot *slot)
{
    return held_slot_has_expired(slot) ? 0 : table_chain_shuts(table, addr, slot->name->chain);
}
