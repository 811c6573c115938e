#include "compiler/outcome.h"

#include <stdarg.h>

#include "compiler/emit.h"
#include "compiler/lasting.h"
#include "policies/difference.h"
#include "policies/judge.h"

void outcome_free(struct outcome *outcome)
{
    policy_free(&outcome->policy);
    hosts_free(&outcome->hosts);
}

json_object *outcome_reply(const struct subject *subject)
{
    return json_get(subject->task->result, "reply", json_type_object)
               ?: json_set(subject->task->result, "reply", json_new());
}

void outcome_warn(const struct subject *subject, const char *format, ...)
{
    json_object *reply = outcome_reply(subject);
    json_object *warnings = json_get(reply, "warnings", json_type_array)
                                ?: json_set(reply, "warnings", json_new_array());
    struct error warning;
    va_list args;

    va_start(args, format);
    vsnprintf(warning.text, sizeof(warning.text), format, args);
    va_end(args);
    if (json_count(warnings) < ENTRIES_NAMED_MAX)
        json_push_text(warnings, warning.text);
}

void outcome_name_entries(const struct subject *subject, const char *key,
                          const struct policy *entries)
{
    difference_name(outcome_reply(subject), key, entries);
}

/* After an update to no policy at all, these are the host's defaults. */
static void name_open(const struct outcome *outcome, const struct subject *subject)
{
    AUTO_POLICY struct policy open = {0};

    for (size_t i = 0; i < outcome->policy.count; i++)
        if (!outcome->policy.rules[i].deny && !rule_is_setting(&outcome->policy.rules[i]))
            policy_add(&open, &outcome->policy.rules[i]);
    outcome_name_entries(subject, "open", &open);
}

static int add_json(struct task *task, json_object *object)
{
    AUTO_JSON json_object *owned = object;
    const char *text = owned ? json_line(owned) : "{}";

    return task_add_output(task, text, strlen(text));
}

int outcome_give(const struct outcome *outcome, const struct subject *subject, struct error *error)
{
    const struct terms *terms = &subject->terms;
    struct task *task = subject->task;
    size_t len = 0;

    json_set_flag(task->result, "wants_broker", outcome->policy.wants_broker);
    if (json_get_flag(task->request, "only_tries"))
        return 0;
    json_set(task->result, "settled", spec_write(&terms->spec, SPEC_SETTLED, json_new()));
    json_set(task->result, "difference", difference_between(&subject->in_force, &outcome->policy));
    if (terms->given.count + terms->added[false].count + terms->added[true].count == 0)
        name_open(outcome, subject);
    AUTO_FREE char *compiled =
        emit_compiled(&outcome->policy, &outcome->hosts, terms->spec.broker_port, &len);
    int err = task_add_output(task, compiled, len);

    if (err || (err = add_json(task, terms_write(terms))) ||
        (err = add_json(task, lasting_write(terms))))
        return fail_errno(error, err, "cannot hand the compiled policy over");
    return 0;
}

static void warn_if_overruled(const struct subject *subject, const struct policy *policy,
                              const struct rule *rule, bool was_allowed)
{
    char text[RULE_TEXT_SIZE], other[RULE_TEXT_SIZE];
    uint8_t protocol = rule->port_min ? rule->protocols & -rule->protocols : 0;

    /* Where the host's last request rule goes, `*` may be left to allow all there. */
    if (rule->deny || (was_allowed && rule_is_for_requests(rule)) ||
        (rule->kind != RULE_NAME && rule->kind != RULE_ADDRESS))
        return;
    struct judged judged =
        rule->name ? policy_judge_name(policy, rule->name, protocol, rule->port_min)
                   : policy_judge_address(policy, &rule->addr, protocol, rule->port_min);

    if (rule_is_for_requests(rule) && judged.verdict.action == ACTION_BROKER)
        return;
    if (judged.match.rule && (was_allowed ? judged.verdict.reason == REASON_DENIED
                                          : reason_passes(judged.verdict.reason)))
        outcome_warn(subject, "'%s' is still %s by '%s'", rule_format(rule, text),
                     was_allowed ? "denied" : "allowed", rule_format(judged.match.rule, other));
}

void outcome_review_entries(const struct outcome *outcome, const struct subject *subject,
                            const struct policy *entries, bool were_allowed)
{
    /* Only the daemon knows whether one of these is a sandbox's name. */
    json_object *names = json_set(subject->task->result, "bare_names", json_new_array());

    for (size_t i = 0; i < entries->count; i++) {
        const struct rule *rule = &entries->rules[i];

        warn_if_overruled(subject, &outcome->policy, rule, were_allowed);
        if (were_allowed && rule->kind == RULE_NAME && !rule->deny &&
            rule->protocols == PROTOCOL_ALL && json_count(names) < ENTRIES_NAMED_MAX)
            json_push_text(names, rule->name);
    }
}
