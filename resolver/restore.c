#include "resolver/restore.h"

#include <malloc.h>
#include <sys/param.h>

#include "resolver/facts.h"
#include "resolver/ledger.h"
#include "resolver/tree.h"

/* Grants refer to names by id, which nothing but this needs an index of. */
struct known_name {
    struct name_key key;
    struct held_name *name;
};

static void *known_names;

static int by_key(const void *a, const void *b)
{
    const struct name_key *left = a, *right = b;

    if (left->owner != right->owner)
        return tree_by_id(&left->owner, &right->owner);
    return (left->id > right->id) - (left->id < right->id);
}

static void restore_name(const struct name_key *key, const struct name *packed)
{
    char text[NAME_LEN_MAX + 1];

    if (key->owner & OWNER_RULESET)
        return;
    struct ledger *ledger = ledger_of(key->owner);

    ledger->last_id = MAX(ledger->last_id, key->id);
    if (packed->len > NAME_LEN_MAX || ledger_find_name(ledger, name_unpack(packed, text))) {
        facts_delete_name(key->owner, key->id);
        return;
    }
    struct known_name *known = xcalloc(1, sizeof(*known));

    *known = (struct known_name){*key, ledger_adopt_name(ledger, text, key->id)};
    tree_add(&known_names, known, by_key);
}

/* A slot whose name is missing is removed, or a later name could inherit it with its id. */
static void restore_grant(const struct grant_key *key, const struct grant *grant)
{
    struct held_slot slots[GRANT_SLOTS];
    size_t count = 0, used = 0;

    if (key->owner & OWNER_RULESET)
        return;
    for (; used < GRANT_SLOTS && grant->slots[used].name_id; used++) {
        struct name_key name_key = {.owner = key->owner, .id = grant->slots[used].name_id};
        const struct known_name *known = tree_find(&known_names, &name_key, by_key);

        if (known)
            slots[count++] =
                (struct held_slot){known->name, grant->slots[used].expires_s, grant->guards[used]};
    }
    if (count > 0 && count == used)
        ledger_adopt_grant(ledger_of(key->owner), &key->addr, slots, count);
    else if (count == 0 || ledger_set_grant(ledger_of(key->owner), &key->addr, slots, count))
        facts_delete_grant(key->owner, &key->addr);
}

static void release_known(void *item)
{
    struct known_name *known = item;

    ledger_release_name(ledger_of(known->key.owner), known->name);
    free(known);
}

static int by_expiry(const void *a, const void *b)
{
    uint32_t left = (*(struct held_grant *const *)a)->slots[0].expires_s;
    uint32_t right = (*(struct held_grant *const *)b)->slots[0].expires_s;

    return (left > right) - (left < right);
}

/* The kernel does not keep the order of renewal, but expiry nearly always follows it. */
static void order_by_renewal(struct ledger *ledger)
{
    AUTO_FREE struct held_grant **grants =
        xcalloc(ledger->held[HOLDING_GRANTS] + 1, sizeof(struct held_grant *));
    struct held_grant *grant;
    size_t count = 0;

    TAILQ_FOREACH (grant, &ledger->by_renewal, by_renewal)
        grants[count++] = grant;
    qsort(grants, count, sizeof(struct held_grant *), by_expiry);
    for (size_t i = 0; i < count; i++)
        ledger_renew_grant(ledger, grants[i]);
}

int restore_ledgers(void)
{
    struct ledger *ledger;

    resolver.counters->names = resolver.counters->total.grants = 0;
    int err = facts_read_names(restore_name);

    if (!err)
        err = facts_read_grants(restore_grant);
    /* After a failure, a name may be held by a grant that was not read. */
    tdestroy(TAKE(known_names), err ? free : release_known);
    LIST_FOREACH (ledger, &ledgers.all, all)
        order_by_renewal(ledger);
    malloc_trim(0);
    return err;
}

void restore_drop_orphans(void)
{
    for (struct ledger *ledger = LIST_FIRST(&ledgers.all), *next; ledger; ledger = next) {
        next = LIST_NEXT(ledger, all);
        if (!ledger->is_named)
            ledger_free(ledger);
    }
}
