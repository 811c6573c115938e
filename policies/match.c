/* What a policy says of one destination. */
#include "policies/entry.h"
#include "policies/index.h"

struct question {
    uint8_t protocol;
    uint16_t port;
    uint32_t found;
    const struct rule *allow, *deny;
};

enum rule_kind policy_rule_kind(const struct policy *policy, const struct rule *rule)
{
    /* A bare `com` must not become the `.com` that the grammar refuses. */
    if (rule->kind == RULE_NAME && policy->bare_subtree &&
        (rule->deny || host_takes_wildcard(rule->name)))
        return RULE_SUBTREE;
    return rule->kind;
}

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

static uint32_t found_by(const struct rule *rule)
{
    if (rule->deny)
        return FOUND_DENY;
    if (rule->kind == RULE_ANY)
        return FOUND_ANY;
    return FOUND_ALLOW | (rule->prefix_bits == 128 ? FOUND_EXACT : 0) |
           (rule->allow_private ? FOUND_PRIVATE : 0) | (rule->unchecked ? FOUND_UNCHECKED : 0);
}

static void consider(const struct rule *rule, void *context)
{
    struct question *question = context;

    if (!rule->deny && rule->kind != RULE_ANY)
        question->found |= FOUND_LISTED;
    if (!has_port(rule, question))
        return;
    question->found |= found_by(rule);
    keep_narrower(rule->deny ? &question->deny : &question->allow, rule);
}

static struct match conclude(const struct policy *policy, const struct question *question)
{
    return (struct match){
        .found = question->found | (policy->audit ? FOUND_AUDIT : 0),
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

struct match policy_match_address(const struct policy *policy, const struct addr *addr,
                                  uint8_t protocol, uint16_t port)
{
    struct question question = {.protocol = protocol, .port = port};

    index_visit_address(policy, addr, consider, &question);
    return conclude(policy, &question);
}
