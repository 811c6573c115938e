#include "policies/difference.h"

struct named {
    json_object *first;
    int64_t count;
};

static void name_one(const struct rule *rule, bool is_added, void *context)
{
    struct named *named = (struct named *)context + is_added;
    char text[RULE_TEXT_SIZE];

    if (named->count++ < ENTRIES_NAMED_MAX)
        json_push_text(named->first, rule_format(rule, text));
}

static void put(json_object *object, const char *key, struct named named)
{
    AUTO_FREE char *count_key = xasprintf("%s_count", key);

    json_set(object, key, named.first);
    json_set_int(object, count_key, named.count);
}

void difference_name(json_object *object, const char *key, const struct policy *entries)
{
    struct named named = {json_new_array(), 0};

    for (size_t i = 0; i < entries->count; i++)
        name_one(&entries->rules[i], false, &named);
    put(object, key, named);
}

json_object *difference_between(const struct policy *before, const struct policy *after)
{
    struct named named[] = {{json_new_array(), 0}, {json_new_array(), 0}};
    json_object *difference = json_new();

    policy_each_difference(before, after, name_one, named);
    put(difference, "removed", named[false]);
    put(difference, "added", named[true]);
    return difference;
}
