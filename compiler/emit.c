#include "compiler/emit.h"

#include "base/json.h"
#include "policies/limits.h"
#include "policies/packed.h"
#include "protocol/compiled.h"

/* A rule beside the key that it is found under. */
struct target {
    const struct rule *rule;
    uint8_t *key; /* an address, or a reversed name that may go on past `bits` */
    uint16_t bits;
    bool is_name;
};

static struct target target_of(const struct rule *rule)
{
    bool is_name = rule->kind >= RULE_NAME;
    AUTO_FREE char *whole = rule->glob ? xasprintf("%s.%s", rule->glob, rule->name) : NULL;
    const char *text = whole ? whole : rule->name;
    size_t len = is_name ? strlen(text) : sizeof(struct addr);
    struct target target = {rule, xcalloc(len + 1, 1), 0, is_name};

    if (is_name) {
        for (size_t i = 0; i < len; i++)
            target.key[i] = text[len - 1 - i];
        target.bits = (uint16_t)(8 * strnlen(rule->name, KEY_NAME_LEN));
    } else if (rule->kind == RULE_ADDRESS) {
        memcpy(target.key, &rule->addr, len);
        target.bits = rule->prefix_bits;
    }
    return target;
}

/* Sorted so, a target comes directly before those that it is a prefix of. */
static int compare_targets(const void *left, const void *right)
{
    const struct target *a = left, *b = right;

    if (a->is_name != b->is_name)
        return a->is_name - b->is_name;
    size_t shared = a->is_name ? (a->bits < b->bits ? a->bits : b->bits) / 8 : sizeof(struct addr);
    int order = memcmp(a->key, b->key, shared);

    return order ? order : a->bits - b->bits;
}

static bool is_prefix(const struct target *a, const struct target *b)
{
    unsigned whole = a->bits / 8, rest = a->bits % 8;

    return a->is_name == b->is_name && a->bits <= b->bits && memcmp(a->key, b->key, whole) == 0 &&
           (rest == 0 || (a->key[whole] ^ b->key[whole]) >> (8 - rest) == 0);
}

static enum shape shape_of(const struct policy *policy, const struct rule *rule)
{
    switch (policy_rule_kind(policy, rule)) {
    case RULE_ADDRESS:
        return rule->prefix_bits < 96 ? SHAPE_IPV6 : SHAPE_ALL;
    case RULE_NAME:
    case RULE_GLOB:
        return SHAPE_NAME;
    case RULE_SUBDOMAINS:
        return SHAPE_SUBDOMAINS;
    case RULE_SUBTREE:
        return SHAPE_SUBTREE;
    default:
        return SHAPE_ALL;
    }
}

static struct kernel_rule compile(const struct policy *policy, const struct target *target)
{
    const struct rule *rule = target->rule;
    bool everywhere = rule->kind == RULE_AUDIT;
    struct kernel_rule compiled = {
        .deadline_ns = rule->deadline_ns,
        .prefixlen = (target->is_name ? 24 : 32) + target->bits,
        .port_min = everywhere ? 0 : rule->port_min,
        .port_max = everywhere ? UINT16_MAX : rule->port_max,
        .protocols = everywhere ? PROTOCOL_ALL : rule->protocols,
        .shape = shape_of(policy, rule),
        .found = rule_found(rule),
    };

    if (target->is_name) {
        const char *rest = (const char *)target->key + target->bits / 8;

        compiled.pattern_len = strnlen(rest, PATTERN_LEN_MAX); /* no entry is longer than a name */
        memcpy(compiled.pattern, rest, compiled.pattern_len);
    }
    return compiled;
}

static size_t len_without_zeros(const void *data, size_t len)
{
    while (len > 0 && ((const char *)data)[len - 1] == 0)
        len--;
    return len;
}

static void put_entry(FILE *out, enum entry_map map, const void *key, size_t key_len,
                      const void *value, size_t value_len)
{
    struct compiled_entry entry = {map, len_without_zeros(key, key_len),
                                   len_without_zeros(value, value_len)};

    fwrite(&entry, sizeof(entry), 1, out);
    fwrite(key, 1, entry.key_len, out);
    fwrite(value, 1, entry.value_len, out);
}

static void put_targets(FILE *out, const struct policy *policy, const struct limits *limits,
                        const struct target *targets, size_t count)
{
    const struct target *outermost = NULL; /* the last target that had no parent */

    for (const struct target *target = targets; target < targets + count; target++) {
        struct kernel_rule rule = compile(policy, target);

        rule.found |= limits_found(limits, policy, target->rule);
        if (!outermost || !is_prefix(outermost, target))
            outermost = target;
        rule.has_parent = outermost->bits < target->bits;
        if (target > targets && compare_targets(target - 1, target) == 0)
            put_entry(out, ENTRY_NEXT_RULE, "", 0, &rule, sizeof(rule));
        else if (target->is_name)
            put_entry(out, ENTRY_NAME_RULE, target->key, target->bits / 8, &rule, sizeof(rule));
        else
            put_entry(out, ENTRY_ADDRESS_RULE, target->key, sizeof(struct addr), &rule,
                      sizeof(rule));
    }
}

static void put_rules(FILE *out, const struct policy *policy, const struct limits *limits)
{
    AUTO_FREE struct target *targets = xcalloc(policy->count, sizeof(*targets));
    size_t count = 0;

    for (size_t i = 0; i < policy->count; i++)
        if (!rule_is_setting(&policy->rules[i]) && !policy->rules[i].is_total)
            targets[count++] = target_of(&policy->rules[i]);
    qsort(targets, count, sizeof(*targets), compare_targets);
    put_targets(out, policy, limits, targets, count);
    while (count > 0)
        free(targets[--count].key);
}

/* Its name, and its address's page with the names so far. A name's id is its place plus one. */
static void put_host(FILE *out, const struct hosts *hosts, uint32_t id)
{
    const struct host *host = &hosts->at[id - 1];
    uint8_t key[sizeof(host->addr) + 1];
    struct grant grant = {0};
    struct name name;
    size_t count = 0;

    for (uint32_t other = 1; other <= id; other++) {
        if (!addr_equal(&hosts->at[other - 1].addr, &host->addr))
            continue;
        if (count % GRANT_SLOTS == 0)
            grant = (struct grant){0};
        grant.slots[count++ % GRANT_SLOTS] = (struct grant_slot){other, UINT32_MAX};
    }
    memcpy(key, &host->addr, sizeof(host->addr));
    key[sizeof(host->addr)] = (uint8_t)((count - 1) / GRANT_SLOTS);
    name_pack(host->name, &name);
    put_entry(out, ENTRY_HOST_NAME, &id, sizeof(id), &name, sizeof(name));
    put_entry(out, ENTRY_HOST_GRANT, key, sizeof(key), &grant, sizeof(grant));
}

/* A broker outlives the daemon, so one of an earlier release must be able to read these. */
static void put_orders(FILE *out, const struct policy *policy)
{
    AUTO_POLICY struct policy lasting = {0};
    AUTO_JSON json_object *orders = json_new();
    json_object *timed = json_set(orders, "timed", json_new_array());
    char text[RULE_TEXT_SIZE];

    for (size_t i = 0; i < policy->count; i++) {
        const struct rule *rule = &policy->rules[i];
        json_object *item = rule->deadline_ns ? json_push(timed, json_new()) : NULL;

        if (!item) {
            policy_add(&lasting, rule);
            continue;
        }
        json_set_text(item, "entry", rule_format(rule, text));
        json_set_id(item, "deadline_ns", rule->deadline_ns);
    }
    AUTO_FREE char *entries = policy_format(&lasting);

    json_set_text(orders, "policy", entries);
    fputs(json_line(orders), out);
}

/* An agent reads this, and must not give up on a host that it may use. */
static void put_text(FILE *out, const struct policy *policy)
{
    char text[RULE_TEXT_SIZE];

    for (size_t i = 0; i < policy->count; i++) {
        const char *meaning = rule_explain(&policy->rules[i]);

        if (meaning)
            fprintf(out, "# The next line is %s.\n", meaning);
        fputs(rule_format(&policy->rules[i], text), out);
        fputc('\n', out);
    }
}

static void describe(const struct policy *policy, const struct hosts *hosts, struct compiled *head)
{
    text_copy(head->magic, sizeof(head->magic), COMPILED_MAGIC);
    head->total_limits = (uint32_t)limits_gather(policy, &head->limits, &(struct error){""});
    head->rule_count = (uint32_t)policy->count;
    head->config_flags = !policy->denies_names * CONFIG_DENIES_NO_NAME |
                         policy->is_bounded * CONFIG_BOUNDED | policy->has_limits * CONFIG_LIMITED |
                         policy->brokers_names * CONFIG_BROKERS_NAMES;
    head->traits =
        policy->unrestricted * TRAIT_UNRESTRICTED | policy->audit * TRAIT_AUDIT |
        policy->uses_broker * TRAIT_USES_BROKER | policy->wants_broker * TRAIT_WANTS_BROKER |
        (hosts->count > 0) * TRAIT_HAS_HOSTS | policy->has_nameless_rules * TRAIT_HAS_ADDRESS_RULES;
    for (size_t i = 0; i < policy->count; i++) {
        uint64_t deadline_ns = policy->rules[i].deadline_ns;

        if (deadline_ns && (!head->first_deadline_ns || deadline_ns < head->first_deadline_ns))
            head->first_deadline_ns = deadline_ns;
    }
}

char *emit_compiled(const struct policy *policy, const struct hosts *hosts, bool has_broker,
                    size_t *len)
{
    char *bytes = NULL;
    FILE *out = must(open_memstream(&bytes, len));
    struct compiled head = {0};
    long starts[SECTION_COUNT + 1];

    describe(policy, hosts, &head);
    fwrite(&head, sizeof(head), 1, out);
    starts[SECTION_ENTRIES] = ftell(out);
    put_rules(out, policy, &head.limits);
    for (uint32_t id = 1; id <= hosts->count; id++)
        put_host(out, hosts, id);
    starts[SECTION_RULES] = ftell(out);
    policy_pack(policy, out);
    starts[SECTION_TEXT] = ftell(out);
    put_text(out, policy);
    starts[SECTION_ORDERS] = ftell(out);
    if (has_broker || policy->wants_broker)
        put_orders(out, policy);
    starts[SECTION_COUNT] = ftell(out);
    for (int section = 0; section < SECTION_COUNT; section++)
        head.sizes[section] = (uint32_t)(starts[section + 1] - starts[section]);
    return memcpy(must(fclose(out) == 0 ? bytes : NULL), &head, sizeof(head));
}
