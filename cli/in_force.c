#include "cli/in_force.h"

#include "protocol/control.h"

#define POLICIES_MAX 256
#define RULES_MAX 8192

void in_force_free(struct in_force *in_force)
{
    ARRAY_EACH (held, &in_force->held)
        policy_free(&held->policy);
    free(in_force->held.at);
    *in_force = (struct in_force){.fetches = in_force->fetches};
}

const struct policy *in_force_get(struct in_force *in_force, uint64_t id, uint64_t ruleset)
{
    if (!ruleset) /* it is damaged */
        return NULL;
    ARRAY_EACH (held, &in_force->held)
        if (held->ruleset == ruleset)
            return &held->policy;
    AUTO_JSON json_object *request = control_request("policy");
    AUTO_JSON json_object *reply = NULL;
    AUTO_POLICY struct policy policy = {0};
    struct error ignored;

    if (in_force->held.count == POLICIES_MAX || in_force->rule_count > RULES_MAX)
        in_force_free(in_force);
    in_force->fetches++;
    json_set_id(request, "cgroup_id", id);
    if (control_call(request, -1, &reply, &ignored) || json_get_id(reply, "ruleset") != ruleset ||
        policy_load(&policy, json_get_text(reply, "text") ?: "", &ignored))
        return NULL;
    in_force->rule_count += policy.count;
    ARRAY_ADD(&in_force->held, (struct held_policy){ruleset, policy});
    policy = (struct policy){0};
    return &in_force->held.at[in_force->held.count - 1].policy;
}
