#include "loader/ruleset.h"

#include <bpf/bpf.h>

#include "base/file.h"
#include "loader/maps.h"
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

/* Writing and deleting take the same walk, so they cannot disagree on the keys. */
struct pass {
    const struct kernel *kernel;
    const struct ruleset *ruleset;
    bool deleting;
    struct limits limits;
};

static int put(const struct pass *pass, int map, const void *key, const void *value)
{
    if (!pass->deleting)
        return bpf_map_update_elem(map, key, value, BPF_ANY);
    bpf_map_delete_elem(map, key);
    return 0;
}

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

static int put_first(const struct pass *pass, const struct target *target,
                     const struct kernel_rule *rule)
{
    uint32_t tag = ruleset_tag(pass->ruleset->id);
    struct address_rule_key by_address = {rule->prefixlen, tag, {.words = {0}}};
    struct name_rule_key by_name;
    struct name name;

    if (!target->is_name) {
        memcpy(&by_address.addr, target->key, sizeof(by_address.addr));
        return put(pass, pass->kernel->address_rules, &by_address, rule);
    }
    name_pack(target->rule->name, &name);
    name_rule_key_set(&by_name, &name, tag);
    return put(pass, pass->kernel->name_rules, &by_name.prefixlen, rule);
}

static int put_targets(const struct pass *pass, const struct target *targets, size_t count)
{
    uint64_t chain = (uint64_t)ruleset_tag(pass->ruleset->id) << 32;
    const struct target *outermost = NULL; /* the last target that had no parent */
    int err = 0;

    for (size_t i = 0; i < count && !err; i++) {
        const struct target *target = &targets[i];
        struct kernel_rule rule = compile(&pass->ruleset->policy, target);
        struct number_key chained = number_key(chain | i);

        rule.found |= limits_found(&pass->limits, &pass->ruleset->policy, target->rule);
        if (!outermost || !is_prefix(outermost, target))
            outermost = target;
        rule.has_parent = outermost->bits < target->bits;
        if (i + 1 < count && compare_targets(target, target + 1) == 0)
            rule.next = (uint32_t)i + 1;
        if (i > 0 && compare_targets(target - 1, target) == 0)
            err = put(pass, pass->kernel->more_rules, &chained, &rule);
        else
            err = put_first(pass, target, &rule);
    }
    return err;
}

static int put_rules(const struct pass *pass)
{
    const struct policy *policy = &pass->ruleset->policy;
    AUTO_FREE struct target *targets = xcalloc(policy->count, sizeof(*targets));
    size_t count = 0;

    for (size_t i = 0; i < policy->count; i++)
        if (!rule_is_setting(&policy->rules[i]) && !policy->rules[i].is_total)
            targets[count++] = target_of(&policy->rules[i]);
    qsort(targets, count, sizeof(*targets), compare_targets);
    int err = put_targets(pass, targets, count);

    while (count > 0)
        free(targets[--count].key);
    return err;
}

static int put_host(const struct pass *pass, const struct host *host, uint32_t id)
{
    uint64_t owner = pass->ruleset->id;
    struct grant grant = {0};
    struct name name;
    size_t slot = 0;

    for (const struct host *earlier = pass->ruleset->hosts.at; earlier < host; earlier++)
        slot += addr_equal(&earlier->addr, &host->addr);
    struct grant_key key = {grant_page_owner(owner, slot / GRANT_SLOTS), host->addr};

    name_pack(host->name, &name);
    bpf_map_lookup_elem(pass->kernel->grants, &key, &grant);
    grant.slots[slot % GRANT_SLOTS] = (struct grant_slot){id, UINT32_MAX};
    int err = put(pass, pass->kernel->names, &(struct name_key){owner, id, 0}, &name);

    return err ? err : put(pass, pass->kernel->grants, &key, &grant);
}

static int put_all(struct pass *pass)
{
    struct number_key key = number_key(pass->ruleset->id);
    int err = limits_gather(&pass->ruleset->policy, &pass->limits, &(struct error){""});

    if (err < 0 || (err = put_rules(pass)))
        return err;
    if (pass->ruleset->policy.has_limits)
        err = put(pass, pass->kernel->limits, &key, &pass->limits);
    for (size_t i = 0; i < pass->ruleset->hosts.count && !err; i++)
        err = put_host(pass, &pass->ruleset->hosts.at[i], (uint32_t)i + 1);
    return err;
}

int ruleset_write(const struct kernel *kernel, const struct ruleset *ruleset)
{
    int err = put_all(&(struct pass){.kernel = kernel, .ruleset = ruleset});

    if (err)
        ruleset_delete(kernel, ruleset);
    return err;
}

void ruleset_delete(const struct kernel *kernel, const struct ruleset *ruleset)
{
    put_all(&(struct pass){.kernel = kernel, .ruleset = ruleset, .deleting = true});
}

int ruleset_file(const struct ruleset *ruleset)
{
    struct compiled head = {COMPILED_MAGIC,
                            .config_flags = ruleset->policy.is_bounded ? CONFIG_BOUNDED : 0};
    AUTO_FREE char *bytes = NULL;
    size_t len = 0;
    FILE *out = must(open_memstream(&bytes, &len));

    fwrite(&head, sizeof(head), 1, out);
    policy_pack(&ruleset->policy, out);
    if (fclose(out) != 0)
        return -ENOMEM;
    ((struct compiled *)bytes)->sizes[SECTION_RULES] = (uint32_t)(len - sizeof(head));
    return file_in_memory(bytes, len);
}

void ruleset_configure(const struct ruleset *ruleset, struct sandbox_config *config)
{
    config->ruleset = ruleset->id;
    config->flags = (ruleset->policy.denies_names ? 0 : CONFIG_DENIES_NO_NAME) |
                    (ruleset->policy.is_bounded ? CONFIG_BOUNDED : 0) |
                    (ruleset->policy.has_limits ? CONFIG_LIMITED : 0) |
                    (ruleset->policy.brokers_names ? CONFIG_BROKERS_NAMES : 0);
    config->total_limits =
        (uint8_t)limits_gather(&ruleset->policy, &(struct limits){0}, &(struct error){""});
    config->has_hosts = ruleset->hosts.count > 0;
    config->has_address_rules = ruleset->policy.has_nameless_rules;
}

void ruleset_free(struct ruleset *ruleset)
{
    policy_free(&ruleset->policy);
    hosts_free(&ruleset->hosts);
    free(ruleset->text);
    free(ruleset->recipe);
    if (ruleset->shown)
        fclose(ruleset->shown);
    *ruleset = (struct ruleset){0};
}

struct pruning {
    bool (*is_live)(uint32_t tag);
    int map;
};

/* An address_rule_key and a number_key both hold the tag in their second word. */
static bool is_stale_word(const void *key, void *arg)
{
    return !((struct pruning *)arg)->is_live(((const uint32_t *)key)[1]);
}

static bool is_stale_id(const void *key, void *arg)
{
    return !((struct pruning *)arg)->is_live(ruleset_tag(((const struct number_key *)key)->low));
}

static bool is_stale_name(const void *key, void *arg)
{
    const uint8_t *tag = (const uint8_t *)key + sizeof(uint32_t);

    return !((struct pruning *)arg)->is_live((uint32_t)tag[0] << 16 | tag[1] << 8 | tag[2]);
}

/* A grant_key and a name_key both begin with the owner. */
static void prune_host(const void *key, const void *value, void *arg)
{
    const struct pruning *pruning = arg;
    uint64_t owner = *(const uint64_t *)key;

    (void)value;
    if ((owner & OWNER_RULESET) && !pruning->is_live(ruleset_tag(owner)))
        bpf_map_delete_elem(pruning->map, key);
}

void ruleset_prune(const struct kernel *kernel, bool (*is_live)(uint32_t tag))
{
    struct pruning pruning = {is_live, kernel->grants};

    kernel_prune(kernel->address_rules, sizeof(struct address_rule_key), is_stale_word, &pruning);
    kernel_prune(kernel->more_rules, sizeof(struct number_key), is_stale_word, &pruning);
    kernel_prune(kernel->limits, sizeof(struct number_key), is_stale_id, &pruning);
    kernel_prune(kernel->name_rules, NAME_RULE_KEY_SIZE, is_stale_name, &pruning);
    kernel_each_entry(pruning.map, sizeof(struct grant_key), sizeof(struct grant), prune_host,
                      &pruning);
    pruning.map = kernel->names;
    kernel_each_entry(pruning.map, sizeof(struct name_key), sizeof(struct name), prune_host,
                      &pruning);
}
