#include "daemon/sandbox/rulesets.h"

#include <malloc.h>

#include "base/tree.h"
#include "daemon/apart.h"
#include "daemon/daemon.h"
#include "loader/hooks.h"

/* Large policies share a budget, which small ones never count against. */
#define SMALL_POLICY_RULES 256
#define LARGE_POLICIES_RULES 1000000
#define SHORT_BYTES_MAX (64U << 10)
#define RETIRE_AFTER_NS 100000000

struct ruleset_list ARRAY(struct ruleset *);

struct ruleset ruleset_of_nothing = {.compiled = &(const struct compiled){.magic = ""}};

static void *by_serial;
static void *tags; /* that the maps may hold; each is its own pointer, plus one */
static struct ruleset_list retired;
static struct event *retire_timer;
static size_t large_rules;

static int compare_tags(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void *tag_item(uint64_t id)
{
    return (void *)((uintptr_t)ruleset_tag(id) + 1); /* NOLINT(performance-no-int-to-ptr) */
}

static bool tag_is_held(uint32_t tag)
{
    return tree_find(&tags, tag_item(tag), compare_tags);
}

static size_t budget_share(const struct ruleset *ruleset)
{
    return ruleset->compiled->rule_count > SMALL_POLICY_RULES ? ruleset->compiled->rule_count : 0;
}

struct ruleset *rulesets_share(struct blob *blob)
{
    struct ruleset *ruleset = tree_find(&by_serial, &blob->number, tree_by_id);
    const struct compiled *compiled = compiled_open(blob->at, blob->len);

    if (ruleset || !compiled) {
        blob_release(blob);
    } else {
        ruleset = xcalloc(1, sizeof(*ruleset));
        *ruleset = (struct ruleset){.serial = blob->number, .compiled = compiled, .blob = blob};
        tree_add(&by_serial, ruleset, tree_by_id);
    }
    if (ruleset)
        ruleset->users++;
    return ruleset;
}

int rulesets_reserve(struct ruleset *ruleset, const struct ruleset *replaced, struct error *error)
{
    size_t freed = replaced && replaced->id && replaced->users == 1 ? budget_share(replaced) : 0;

    if (ruleset->id)
        return 0;
    if (budget_share(ruleset) && large_rules - freed + budget_share(ruleset) > LARGE_POLICIES_RULES)
        return fail(error, -ENOSPC,
                    "the different policies of over %d entries would together pass %d entries",
                    SMALL_POLICY_RULES, LARGE_POLICIES_RULES);
    do
        ruleset->id = random_u64() | OWNER_RULESET;
    while (tag_is_held(ruleset_tag(ruleset->id)));
    tree_add(&tags, tag_item(ruleset->id), compare_tags);
    large_rules += budget_share(ruleset);
    return 0;
}

int ruleset_file(const struct ruleset *ruleset)
{
    return ruleset->blob ? blob_open(ruleset->blob) : -ENOENT;
}

static void discard(struct ruleset *ruleset)
{
    if (ruleset->shown)
        fclose(ruleset->shown);
    blob_release(ruleset->blob);
    free(ruleset);
}

static int delete_all(void *list)
{
    kernel_wait_for_readers();
    ARRAY_EACH (ruleset, (struct ruleset_list *)list)
        ruleset_delete(&postern.kernel, *ruleset);
    return 0;
}

/* If some of one may be left in the maps, its tag is not used again. */
static void on_deleted(void *arg, int err)
{
    AUTO_FREE struct ruleset_list *list = arg;

    ARRAY_EACH (ruleset, list) {
        if (!err)
            tree_remove(&tags, tag_item((*ruleset)->id), compare_tags);
        discard(*ruleset);
    }
    free(list->at);
    malloc_trim(0);
}

static void on_retire_due(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    struct ruleset_list *list = xcalloc(1, sizeof(*list));

    *list = retired;
    retired = (struct ruleset_list){0};
    apart_run(true, delete_all, on_deleted, list);
}

void rulesets_release(struct ruleset *ruleset)
{
    if (!ruleset || ruleset == &ruleset_of_nothing || --ruleset->users > 0)
        return;
    tree_remove(&by_serial, ruleset, tree_by_id);
    if (!ruleset->id) {
        discard(ruleset);
        return;
    }
    /* Waiting for readers takes tens of milliseconds, so one wait serves many rulesets. */
    if (retired.count == 0)
        daemon_after(&retire_timer, RETIRE_AFTER_NS, on_retire_due, NULL);
    large_rules -= budget_share(ruleset);
    ARRAY_ADD(&retired, ruleset);
}

static void hold_tag_of(const struct sandbox_config *config, void *arg UNUSED)
{
    tree_add(&tags, tag_item(config->ruleset), compare_tags);
}

static void hold_tag_of_node(const void *node, VISIT visit UNUSED, int depth UNUSED)
{
    tree_add(&tags, tag_item((*(struct ruleset *const *)node)->id), compare_tags);
}

void rulesets_hold_live(void)
{
    hooks_each_config(&postern.kernel, hold_tag_of, NULL);
}

static void keep_item(void *item UNUSED)
{
}

void rulesets_prune(void)
{
    kernel_wait_for_readers();
    tdestroy(TAKE(tags), keep_item);
    twalk(by_serial, hold_tag_of_node);
    ARRAY_EACH (ruleset, &retired)
        tree_add(&tags, tag_item((*ruleset)->id), compare_tags);
    rulesets_hold_live();
    ruleset_prune(&postern.kernel, tag_is_held);
}

void rules_release(struct rules *rules)
{
    rulesets_release(TAKE(rules->ruleset));
    blob_release(TAKE(rules->terms));
    blob_release(TAKE(rules->lasting));
}

bool rules_are_long(const struct rules *rules)
{
    return (!rules->ruleset->is_written && rules->ruleset->blob->len > SHORT_BYTES_MAX) ||
           (rules->terms->unstored >= 0 && rules->terms->len > 16 * (size_t)SHORT_BYTES_MAX);
}

int rules_store(const struct rules *rules)
{
    return blob_store(rules->terms) ?: blob_store(rules->lasting) ?: blob_store(rules->ruleset->blob);
}
