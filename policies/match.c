/* What a policy says of one destination. */
#include "base/chain.h"
#include "bpf/verdict.h"
#include "policies/index.h"

struct question {
    uint8_t protocol;
    uint16_t port;
    uint32_t found;
    uint32_t by_names; /* what the rules for names alone say about the broker */
    uint64_t denials, openings;
    const struct rule *allow, *deny;
};

static bool has_port(const struct rule *rule, const struct question *question)
{
    if (question->protocol == 0)
        return !rule->deny || rule->protocols == PROTOCOL_ALL;
    return (rule->protocols & question->protocol) && question->port >= rule->port_min &&
           question->port <= rule->port_max;
}

/* Higher for fewer hosts, and among equals for fewer ports. */
static uint32_t narrowness(const struct rule *rule)
{
    static const uint8_t by_kind[] = {
        [RULE_ADDRESS] = 1, [RULE_SUBTREE] = 1, [RULE_SUBDOMAINS] = 2,
        [RULE_GLOB] = 3,    [RULE_NAME] = 4,
    };
    uint32_t length = rule->name ? (uint32_t)strlen(rule->name) : rule->prefix_bits;

    return length << 20 | (uint32_t)by_kind[rule->kind] << 16 |
           (uint32_t)(UINT16_MAX - (rule->port_max - rule->port_min));
}

static void keep_narrower(const struct rule **kept, const struct rule *rule)
{
    if (!*kept || narrowness(rule) > narrowness(*kept))
        *kept = rule;
}

/* Equal for rules with the same ports and flags, and never 0. */
static uint64_t fingerprint(const struct rule *rule)
{
    uint16_t ports[] = {rule->protocols,
                        rule->port_min,
                        rule->port_max,
                        rule->allow_private,
                        rule->unchecked,
                        rule->upload != 0,
                        (uint16_t)(rule_found(rule) & (FOUND_FORCED | FOUND_REQUESTS))};

    return index_hash(1, ports, sizeof(ports)) >> 8 | 1;
}

static void consider(const struct rule *rule, void *context)
{
    struct question *question = context;

    question->found |= rule_found(rule) & FOUND_LISTED;
    if (!rule->deny || (!rule_shuts(rule) && rule->name))
        question->openings += fingerprint(rule);
    /* The grant of a name that needs the broker keeps its address from being reached directly. */
    if (rule->name && (rule_shuts(rule) || rule_uses_broker(rule)))
        question->denials += fingerprint(rule);
    if (question->protocol && question->port >= rule->port_min &&
        question->port <= rule->port_max) {
        question->found |= rule_found(rule) & FOUND_FOR_BROKER;
        question->by_names |= rule->name ? rule_found(rule) : 0;
    }
    if (!has_port(rule, question) || (rule->deny && !rule_shuts(rule)))
        return;
    question->found |= rule_found(rule);
    keep_narrower(rule->deny ? &question->deny : &question->allow, rule);
}

static struct match conclude(const struct policy *policy, const struct question *question)
{
    /* In the kernel `*` is a rule for addresses, and so lifts no request rule of a name. */
    uint32_t ignored = is_held_to_requests(question->by_names) ? FOUND_WHOLE : 0;

    return (struct match){
        .found = (question->found & ~ignored) | (policy->audit ? FOUND_AUDIT : 0) |
                 (policy->is_bounded ? FOUND_BOUNDED : 0),
        .denials = question->denials,
        .openings = question->openings,
        .rule = question->deny ? question->deny : question->allow,
    };
}

struct match policy_match_name(const struct policy *policy, const char *name, uint8_t protocol,
                               uint16_t port)
{
    struct question question = {.protocol = protocol, .port = port};

    index_visit_name(policy, name, consider, &question);
    return conclude(policy, &question);
}

struct match policy_match_chain(const struct policy *policy, const char *chain, uint8_t protocol,
                                uint16_t port)
{
    char name[NAME_LEN_MAX + 1];
    const char *rest = chain_next(chain, name);
    struct match match = policy_match_name(policy, name, protocol, port);

    while (rest && policy->denies_names) {
        rest = chain_next(rest, name);
        struct match alias = policy_match_name(policy, name, protocol, port);

        if (alias.found & ~match.found & FOUND_DENY)
            match.rule = alias.rule;
        match.found |= alias.found & FOUND_DENY;
        match.denials += alias.denials;
    }
    return match;
}

struct match policy_match_address(const struct policy *policy, const struct addr *addr,
                                  uint8_t protocol, uint16_t port)
{
    struct question question = {.protocol = protocol, .port = port};

    index_visit_address(policy, addr, consider, &question);
    return conclude(policy, &question);
}
