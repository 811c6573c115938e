#include "resolver/grants/restore.h"

#include <malloc.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/tree.h"
#include "resolver/grants/maps.h"
#include "resolver/grants/table.h"

/* One name of a chain. The first holds the whole, once that is put together. */
struct saved_name {
    struct name_key key;
    char *text;
    struct held_name *held;
};

struct saved_grant {
    struct grant_key key;
    uint32_t expires_s; /* of its first slot */
    uint32_t page;
    uint32_t first_slot; /* in saved_slots, where a name id of 0 ends each grant's */
};

struct saved_slot {
    struct grant_slot slot;
    uint8_t guard;
};

static struct ARRAY(struct saved_name) saved_names;
static struct ARRAY(struct saved_grant) saved_grants;
static struct ARRAY(struct saved_slot) saved_slots;

static int by_key(const void *a, const void *b)
{
    const struct name_key *left = a, *right = b;

    if (left->owner != right->owner)
        return tree_by_id(&left->owner, &right->owner);
    if (left->id != right->id)
        return left->id < right->id ? -1 : 1;
    return (left->step > right->step) - (left->step < right->step);
}

static void save_name(const struct name_key *key, const struct name *packed)
{
    char text[NAME_LEN_MAX + 1];

    if (key->owner & OWNER_RULESET)
        return;
    if (packed->len > NAME_LEN_MAX || !name_unpack(packed, text)[0])
        maps_delete_name(*key);
    else
        ARRAY_ADD(&saved_names, (struct saved_name){*key, xstrdup(text), NULL});
}

/* Takes the chain that starts at `first`, or deletes what is none. Returns how many
 * names it used. */
static size_t restore_chain(struct saved_name *first, size_t available)
{
    struct grant_table *table = table_of(first->key.owner);
    struct name_key next = {first->key.owner, first->key.id, 0};
    char chain[CHAIN_SIZE];

    chain[0] = '\0';
    while (next.step < available && by_key(&first[next.step], &next) == 0 &&
           chain_add(chain, first[next.step].text))
        next.step++;
    table->last_id = MAX(table->last_id, next.id);
    if (next.step == 0 || table_find_name(table, chain)) {
        maps_delete_name(first->key);
        return 1;
    }
    first->held = table_adopt_name(table, chain, next.id);
    return next.step;
}

static void restore_names(void)
{
    if (!saved_names.at)
        return;
    qsort(saved_names.at, saved_names.count, sizeof(*saved_names.at), by_key);
    for (size_t i = 0; i < saved_names.count;)
        i += restore_chain(&saved_names.at[i], saved_names.count - i);
}

static struct held_name *find_held(uint64_t owner, uint32_t id)
{
    const struct saved_name *saved = saved_names.at
                                         ? bsearch(&(struct name_key){owner, id, 0}, saved_names.at,
                                                   saved_names.count, sizeof(*saved), by_key)
                                         : NULL;

    return saved ? saved->held : NULL;
}

static void save_grant(const struct grant_key *key, const struct grant *grant)
{
    if (key->owner & OWNER_RULESET)
        return;
    uint32_t page = (uint32_t)(key->owner >> GRANT_PAGE_SHIFT);

    ARRAY_ADD(&saved_grants, (struct saved_grant){{grant_page_owner(key->owner, page), key->addr},
                                                  grant->slots[0].expires_s,
                                                  page,
                                                  (uint32_t)saved_slots.count});
    for (size_t i = 0; i < GRANT_SLOTS && grant->slots[i].name_id; i++)
        ARRAY_ADD(&saved_slots, (struct saved_slot){grant->slots[i], grant->guards[i]});
    ARRAY_ADD(&saved_slots, (struct saved_slot){0});
}

/*
 * A slot whose name is missing is removed, or a later name could inherit it with its id. So is a
 * page that follows no full one.
 */
static void restore_grant(struct grant_table *table, const struct saved_grant *grant)
{
    const struct saved_slot *saved = saved_slots.at + grant->first_slot;
    const struct held_grant *earlier =
        grant->page ? table_find_grant(table, &grant->key.addr) : NULL;
    struct held_slot slots[HELD_SLOTS_MAX];
    size_t count = earlier ? earlier->count : 0, used = count;
    bool follows = count == (size_t)grant->page * GRANT_SLOTS && count < HELD_SLOTS_MAX;

    if (earlier)
        memcpy(slots, earlier->slots, count * sizeof(*slots));
    for (; follows && saved->slot.name_id; saved++, used++) {
        struct held_name *held = find_held(table->owner, saved->slot.name_id);

        if (held)
            slots[count++] = (struct held_slot){held, saved->slot.expires_s, saved->guard, 0};
    }
    if (follows && count > 0 && count == used)
        table_adopt_grant(table, &grant->key.addr, slots, count);
    else if (!follows || count == (size_t)grant->page * GRANT_SLOTS ||
             table_set_grant(table, &grant->key.addr, slots, count))
        maps_delete_grant(grant_page_owner(table->owner, grant->page), &grant->key.addr);
}

static int by_owner_and_expiry(const void *a, const void *b)
{
    const struct saved_grant *left = a, *right = b;

    if (left->key.owner != right->key.owner)
        return tree_by_id(left, right);
    if (left->page != right->page)
        return left->page < right->page ? -1 : 1;
    return (left->expires_s > right->expires_s) - (left->expires_s < right->expires_s);
}

/*
 * One owner at a time is several times faster than the map's order, which misses the CPU's cache
 * at each step. The kernel does not keep the order of renewal, but expiry nearly always follows it.
 */
static void restore_grants(void)
{
    struct saved_grant *grants = saved_grants.at;
    struct grant_table *table = NULL;

    if (grants)
        qsort(grants, saved_grants.count, sizeof(*grants), by_owner_and_expiry);
    for (size_t i = 0; grants && i < saved_grants.count; i++) {
        if (!table || table->owner != grants[i].key.owner)
            table = table_of(grants[i].key.owner);
        restore_grant(table, &grants[i]);
    }
}

int restore_tables(void)
{
    resolver.counters->names = resolver.counters->total.grants = 0;
    int err = maps_read_names(save_name) ?: maps_read_grants(save_grant);

    if (!err) {
        restore_names();
        restore_grants();
    }
    ARRAY_EACH (name, &saved_names) {
        if (name->held)
            table_release_name(table_of(name->key.owner), name->held);
        free(name->text);
    }
    free(TAKE(saved_names.at));
    free(TAKE(saved_grants.at));
    free(TAKE(saved_slots.at));
    saved_names.count = saved_grants.count = saved_slots.count = 0;
    malloc_trim(0);
    return err;
}

void restore_drop_orphans(void)
{
    for (struct grant_table *table = LIST_FIRST(&grant_tables.all), *next; table; table = next) {
        next = LIST_NEXT(table, all);
        if (!table->is_named)
            table_free(table);
    }
}
