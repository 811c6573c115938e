/*
 * The entries come from a compiler that may have been taken over. So every key is built here, and
 * has the ruleset's own tag within its prefix; and each walk over the rules must come to an end.
 */
#include "loader/ruleset.h"

#include <bpf/bpf.h>

#include "loader/maps.h"

#define HOST_ENTRIES_MAX (2 * (size_t)GRANT_PAGES * GRANT_SLOTS)
#define COMPILED_FLAGS                                                                             \
    (CONFIG_DENIES_NO_NAME | CONFIG_BOUNDED | CONFIG_LIMITED | CONFIG_BROKERS_NAMES)

struct entry {
    enum entry_map map;
    uint32_t end; /* where the next one begins */
    uint8_t key[KEY_NAME_LEN];
    union {
        struct kernel_rule rule;
        struct name name;
        struct grant grant;
    } value;
};

static bool read_entry(const struct ruleset *ruleset, uint32_t offset, struct entry *entry)
{
    struct bytes all = compiled_section(ruleset->compiled, SECTION_ENTRIES);
    struct compiled_entry head;

    if (offset + sizeof(head) > all.len)
        return false;
    memcpy(&head, all.at + offset, sizeof(head));
    size_t key_at = offset + sizeof(head), end = key_at + head.key_len + head.value_len;

    if (end > all.len || head.key_len > sizeof(entry->key) || head.value_len > sizeof(entry->value))
        return false;
    *entry = (struct entry){.map = head.map, .end = (uint32_t)end};
    memset(&entry->value, 0, sizeof(entry->value));
    memcpy(entry->key, all.at + key_at, head.key_len);
    memcpy(&entry->value, all.at + key_at + head.key_len, head.value_len);
    if (entry->map > ENTRY_NEXT_RULE)
        return true;
    /* A rule is chained under its place in the file, so a chain only leads forward. */
    entry->value.rule.next = end < all.len && all.at[end] == ENTRY_NEXT_RULE ? entry->end : 0;
    return *(const uint8_t *)&entry->value.rule.has_parent <= 1;
}

bool ruleset_next_rule(const struct ruleset *ruleset, uint32_t next, struct kernel_rule *rule)
{
    struct entry entry;

    if (!read_entry(ruleset, next, &entry))
        return false;
    *rule = entry.value.rule;
    return true;
}

/* Writing and deleting take the same walk, so they cannot disagree on the keys. */
struct pass {
    const struct kernel *kernel;
    const struct ruleset *ruleset;
    bool is_deleting;
    uint16_t prefixlen; /* of the last rule that had a key */
};

static int put(const struct pass *pass, int map, const void *key, const void *value)
{
    if (!pass->is_deleting)
        return bpf_map_update_elem(map, key, value, BPF_ANY);
    bpf_map_delete_elem(map, key);
    return 0;
}

static int put_rule(struct pass *pass, const struct entry *entry, uint32_t offset)
{
    const struct kernel_rule *rule = &entry->value.rule;
    uint32_t tag = ruleset_tag(pass->ruleset->id);
    struct address_rule_key by_address = {.prefixlen = rule->prefixlen, .tag = tag};
    struct name_rule_key by_name = {.prefixlen = rule->prefixlen,
                                    .tag = {tag >> 16, tag >> 8, tag}};
    struct number_key chained = {64, tag, offset};

    if (entry->map == ENTRY_NEXT_RULE)
        return rule->prefixlen == pass->prefixlen
                   ? put(pass, pass->kernel->more_rules, &chained, rule)
                   : -EBADMSG;
    pass->prefixlen = rule->prefixlen;
    memcpy(&by_address.addr, entry->key, sizeof(by_address.addr));
    memcpy(by_name.reversed, entry->key, sizeof(by_name.reversed));
    if (entry->map == ENTRY_NAME_RULE && rule->prefixlen >= 8 * sizeof(by_name.tag))
        return put(pass, pass->kernel->name_rules, &by_name.prefixlen, rule);
    if (entry->map == ENTRY_ADDRESS_RULE && rule->prefixlen >= 8 * sizeof(by_address.tag))
        return put(pass, pass->kernel->address_rules, &by_address, rule);
    return -EBADMSG;
}

static int put_host(const struct pass *pass, const struct entry *entry)
{
    uint8_t page = entry->key[sizeof(struct addr)];
    struct name_key name = {.owner = pass->ruleset->id};
    struct grant_key grant = {.owner = grant_page_owner(pass->ruleset->id, page)};

    memcpy(&name.id, entry->key, sizeof(name.id));
    memcpy(&grant.addr, entry->key, sizeof(grant.addr));
    if (entry->map == ENTRY_HOST_NAME)
        return put(pass, pass->kernel->names, &name, &entry->value.name);
    if (entry->map == ENTRY_HOST_GRANT && page < GRANT_PAGES)
        return put(pass, pass->kernel->grants, &grant, &entry->value.grant);
    return -EBADMSG;
}

static int put_all(struct pass *pass)
{
    const struct compiled *compiled = pass->ruleset->compiled;
    struct number_key key = number_key(pass->ruleset->id);
    size_t rules = 0, host_entries = 0;
    struct entry entry;
    int err = compiled->config_flags & CONFIG_LIMITED
                  ? put(pass, pass->kernel->limits, &key, &compiled->limits)
                  : 0;

    for (uint32_t at = 0; !err && at < compiled->sizes[SECTION_ENTRIES]; at = entry.end) {
        if (!read_entry(pass->ruleset, at, &entry))
            return -EBADMSG;
        /* All sandboxes share the maps, and the daemon shares out their room by `rule_count`. */
        if (entry.map <= ENTRY_NEXT_RULE)
            err = ++rules > compiled->rule_count ? -EBADMSG : put_rule(pass, &entry, at);
        else
            err = ++host_entries > HOST_ENTRIES_MAX ? -EBADMSG : put_host(pass, &entry);
    }
    return err;
}

int ruleset_write(const struct kernel *kernel, const struct ruleset *ruleset)
{
    return put_all(&(struct pass){.kernel = kernel, .ruleset = ruleset});
}

void ruleset_delete(const struct kernel *kernel, const struct ruleset *ruleset)
{
    put_all(&(struct pass){.kernel = kernel, .ruleset = ruleset, .is_deleting = true});
}

void ruleset_configure(const struct ruleset *ruleset, struct sandbox_config *config)
{
    const struct compiled *compiled = ruleset->compiled;

    config->ruleset = ruleset->id;
    config->flags = compiled->config_flags & COMPILED_FLAGS;
    config->total_limits = (uint8_t)compiled->total_limits;
    config->has_hosts = compiled->traits & TRAIT_HAS_HOSTS;
    config->has_address_rules = compiled->traits & TRAIT_HAS_ADDRESS_RULES;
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
