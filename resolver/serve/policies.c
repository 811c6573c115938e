#include "resolver/serve/policies.h"

#include "base/tree.h"

struct held_policy {
    uint64_t number;
    struct policy policy;
    size_t users;
};

static void *by_number;

static void release(struct held_policy *held)
{
    if (!held || --held->users > 0)
        return;
    tree_remove(&by_number, held, tree_by_id);
    policy_free(&held->policy);
    free(held);
}

bool policies_have(uint64_t number)
{
    return tree_find(&by_number, &number, tree_by_id) != NULL;
}

void policies_add(uint64_t number, struct policy policy)
{
    struct held_policy *held = xcalloc(1, sizeof(*held));

    *held = (struct held_policy){.number = number, .policy = policy};
    tree_add(&by_number, held, tree_by_id);
}

void policies_give(struct sandbox *sandbox, uint64_t number)
{
    struct held_policy *held = must(tree_find(&by_number, &number, tree_by_id));

    held->users++;
    release(sandbox->held_policy);
    sandbox->held_policy = held;
    sandbox->policy = held->policy;
}

void policies_take_back(struct sandbox *sandbox)
{
    release(TAKE(sandbox->held_policy));
    sandbox->policy = (struct policy){0};
}
