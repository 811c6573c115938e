#include "daemon/report/describe_broker.h"

#include "daemon/children/broker.h"
#include "policies/ceiling.h"
#include "protocol/secrets.h"

static bool is_covered(const struct policy *policy, const struct rule *rule,
                       const struct policy *by)
{
    struct rule bare = {.kind = policy_rule_kind(policy, rule),
                        .protocols = PROTOCOL_TCP,
                        .port_min = rule->port_min,
                        .port_max = rule->port_max,
                        .prefix_bits = rule->prefix_bits,
                        .addr = rule->addr,
                        .name = rule->name,
                        .glob = rule->glob};

    return policy_covers(by, &bare);
}

/* The entries under which some port is reached without the broker. */
static json_object *list_plain(const struct policy *policy)
{
    AUTO_POLICY struct policy forced = {0};
    json_object *list = json_new_array();
    char text[RULE_TEXT_SIZE];

    for (size_t i = 0; i < policy->count; i++) {
        struct rule force = rule_force_alone(&policy->rules[i]);

        force.deny = false;
        if (rule_forces(&policy->rules[i]))
            policy_add(&forced, &force);
    }
    policy_seal(&forced);
    for (size_t i = 0; i < policy->count; i++) {
        const struct rule *rule = &policy->rules[i];

        if (!rule->deny && rule->kind >= RULE_ANY && !rule_is_for_requests(rule) &&
            !is_covered(policy, rule, &forced))
            json_push_text(list, rule_format(rule, text));
    }
    return list;
}

void describe_broker(const struct sandbox *sandbox, json_object *into)
{
    const struct spec *spec = &sandbox->spec;

    if (!sandbox->broker)
        return;
    json_object *secrets = json_set(into, "secrets", json_new_array());

    json_set_text(into, "ca", spec->ca);
    json_set_text(into, "broker", broker_runs(sandbox) ? "running" : "idle");
    json_set(into, "plain", list_plain(&sandbox->ruleset->policy));
    ARRAY_EACH (loan, &spec->loans) {
        AUTO(secret_free) struct secret secret = {0};
        json_object *item = json_push(secrets, json_new());

        json_set_text(item, "name", loan->name);
        json_set_flag(item, "removed",
                      secret_read(loan->name, &secret, &(struct error){""}) ||
                          !secret_is_lent(&secret, loan, spec));
    }
}
