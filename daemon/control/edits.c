#include "daemon/control/edits.h"

#include "daemon/children/dns_route.h"
#include "daemon/children/reattach.h"
#include "daemon/jobs.h"
#include "daemon/report/describe.h"
#include "daemon/report/events.h"
#include "daemon/sandbox/compose.h"
#include "daemon/sandbox/kept.h"
#include "daemon/sandbox/rules.h"
#include "policies/ceiling.h"
#include "policies/idle.h"
#include "policies/judge.h"

struct edit {
    struct client *client;
    struct sandbox *sandbox;
    const struct spec *asked;
    struct spec next;
    struct policy entries; /* to allow or revoke; or those that a reload holds back */
    const char *what;      /* for the record of changes */
    bool keeps;            /* --keep */
    bool allows;
    bool is_typed; /* it brings allow entries that somebody has just written */
};

static void edit_free(struct edit *edit)
{
    spec_free(&edit->next);
    policy_free(&edit->entries);
}

void edits_announce(struct client *client, const struct sandbox *sandbox)
{
    const struct policy *policy = &sandbox->ruleset->policy;

    json_set(client->reply, "sandbox", describe_summary(sandbox));
    if (!policy->unrestricted && !policy->audit)
        return;
    const char *cause = policy->unrestricted ? "'*'" : "mode=audit";

    say("%s is UNRESTRICTED: its policy holds %s", sandbox->spec.name, cause);
    client_warn(client, "%s is UNRESTRICTED: its policy holds %s", sandbox->spec.name, cause);
}

void edits_warn_of_trust(struct client *client, const struct sandbox *sandbox)
{
    if (sandbox->ruleset->policy.uses_broker && !sandbox->spec.trusts_broker)
        client_warn(client,
                    "%s needs the broker, which its clients will not trust: start it with "
                    "broker=on, or give them the `ca` of `postern show %s --json`",
                    sandbox->spec.name, sandbox->spec.name);
}

static int edit_start(struct edit *edit, struct client *client, const struct spec *asked,
                      struct error *error)
{
    int err = sandbox_named(asked->name, &edit->sandbox, error);

    if (err)
        return err;
    const struct spec *now = &edit->sandbox->spec;

    if (asked->cgroup_id && asked->cgroup_id != edit->sandbox->config.id)
        return fail(error, -ENXIO, "%s has ended, and another has its name", now->name);
    if (edit->sandbox->damage)
        return fail(error, -EIO, "%s cannot be edited: %s", now->name, edit->sandbox->damage);
    edit->client = client;
    edit->asked = asked;
    edit->what = json_get_flag(client->request, "keep_edits")
                     ? "reload"
                     : json_get_text(client->request, "op");
    edit->keeps = json_get_flag(client->request, "keep");
    if (edit->keeps && !now->kind->is_container)
        return fail(error, -EINVAL, "%s is no container, and never restarts; leave out --keep",
                    now->name);
    spec_copy(&edit->next, now, SPEC_STATE);
    if (!now->home && now->kind->is_container) /* from version 0.1.0 */
        spec_set(&edit->next.home, asked->home);
    return 0;
}

static void report_change(struct client *client, const struct sandbox *sandbox,
                          const struct change *change)
{
    difference_put(&change->entries, client->reply);
    json_set_int(client->reply, "aborted", (int64_t)change->swept.aborted);
    if (change->unsaved.text[0])
        client_warn(
            client,
            "%s; the edit holds, but if the daemon restarts before there is room, %s has no "
            "DNS until it is attached again",
            change->unsaved.text, sandbox->spec.name);
    if (change->swept.err)
        client_warn(client, "cannot abort refused connections, which only stall: %s",
                    strerror(-change->swept.err));
    if (change->swept.is_partial)
        client_warn(client,
                    "%s has used a network namespace that cannot be found now; any refused "
                    "connection there only stalls, and can still receive",
                    sandbox->spec.name);
    edits_announce(client, sandbox);
}

static int try_out(void *arg, struct error *error)
{
    const struct edit *edit = arg;
    AUTO(ruleset_free) struct ruleset ruleset = {0};
    int err = compose_ruleset(&edit->next, &ruleset, error);

    return err || !edit->is_typed
               ? err
               : idle_check(&ruleset.policy, &edit->sandbox->ruleset->policy, error);
}

/* After an update to no policy at all, these are the host's defaults. */
static void report_open(struct client *client, const struct policy *policy)
{
    json_object *open = json_set(client->reply, "open", json_new_array());
    char text[RULE_TEXT_SIZE];
    int64_t count = 0;

    for (size_t i = 0; i < policy->count; i++)
        if (!policy->rules[i].deny && !rule_is_setting(&policy->rules[i]) &&
            count++ < CHANGES_NAMED_MAX)
            json_push_text(open, rule_format(&policy->rules[i], text));
    json_set_int(client->reply, "open_count", count);
}

static int put_in_force(struct edit *edit, struct error *error)
{
    AUTO(change_free) struct change change = {.is_typed = edit->is_typed};
    struct sandbox *sandbox = edit->sandbox;
    struct error unstored;

    if (edit->client->only_tries)
        return job_await(try_out, edit, error);
    events_drain(sandbox); /* under the policy that caused them */
    bool used_broker = sandbox->ruleset->policy.uses_broker;
    int err = rules_change(sandbox, &edit->next, &change, error);

    if (err)
        return err;
    if (!used_broker)
        edits_warn_of_trust(edit->client, sandbox);
    report_change(edit->client, sandbox, &change);
    if (!sandbox->spec.policy[0] && sandbox->spec.added.count == 0)
        report_open(edit->client, &sandbox->ruleset->policy);
    changes_record(edit->client, sandbox, edit->what, &change.entries);
    if (kept_store(&sandbox->spec, &unstored))
        client_warn(edit->client,
                    "%s; the edit holds, through restarts of the container too, but only for as "
                    "long as this daemon runs or until it can be stored",
                    unstored.text);
    /* `next` is now the spec as it was. */
    if (strcmp(sandbox->spec.barred_servers ?: "", edit->next.barred_servers ?: "") != 0)
        resolver_add(sandbox);
    resolver_set_policy(sandbox, client_reply, edit->client);
    return REPLIES_LATER;
}

static bool only_narrows(const struct edit *edit)
{
    AUTO(ruleset_free) struct ruleset next = {0};
    const struct policy *now = &edit->sandbox->ruleset->policy;
    struct error ignored;

    return edit->next.policy && compose_ruleset(&edit->next, &next, &ignored) == 0 &&
           policy_is_within(&next.policy, now) && policy_compare(&next.policy, now) != 0;
}

/* Without the allow entries that end at a time which one of `now` has. */
static struct policy without_timed(const struct policy *policy, const struct policy *now)
{
    struct policy lasting = {.is_bounded = policy->is_bounded};

    for (size_t i = 0; i < policy->count; i++) {
        const struct rule *rule = &policy->rules[i];
        bool is_timed = false;

        for (size_t k = 0; rule->deadline_ns && !rule->deny && !is_timed && k < now->count; k++)
            is_timed = now->rules[k].deadline_ns == rule->deadline_ns;
        if (!is_timed)
            policy_add(&lasting, rule);
    }
    policy_seal(&lasting);
    return lasting;
}

static bool has_allow_entry(const char *normal_form)
{
    for (const char *line = normal_form; line && *line;
         line = strchrnul(line, '\n'), line += *line != '\0')
        if (*line != '!')
            return true;
    return false;
}

/* Also if it only makes something last longer. */
static bool may_widen(const struct edit *edit, const struct spec *asked)
{
    AUTO(ruleset_free) struct ruleset next = {0};
    const struct policy *now = &edit->sandbox->ruleset->policy;

    /* Or an image could keep a lockdown away by having a denial or a limit to lose. */
    if (asked->policy && !asked->policy[0])
        return false;
    if (edit->keeps && has_allow_entry(asked->policy))
        return true;
    if (!edit->next.policy || compose_ruleset(&edit->next, &next, &(struct error){""}))
        return true;
    AUTO_POLICY struct policy before = without_timed(now, now);
    AUTO_POLICY struct policy after = without_timed(&next.policy, now);

    return !policy_is_within(&after, &before);
}

/* Neither a mistake in the configuration nor a newer ceiling may stand in the way of a lockdown. */
static int check(void *arg, struct error *error)
{
    struct edit *edit = arg;

    if (json_get_flag(edit->client->request, "must_narrow") && may_widen(edit, edit->asked))
        return fail(error, -EXDEV, "the edit would widen, and the label came from its image");
    int err = compose_check(&edit->next, error);

    if (err && !only_narrows(edit))
        return err;
    if (err)
        client_warn(edit->client, "the edit only narrows, and so was made, but: %s", error->text);
    return 0;
}

static int check_and_apply(struct edit *edit, struct error *error)
{
    return job_await(check, edit, error) ?: put_in_force(edit, error);
}

int edits_network(struct client *client, struct spec *asked, struct error *error)
{
    AUTO(edit_free) struct edit edit = {0};
    const struct sandbox *sandbox = sandbox_by_id(asked->cgroup_id);

    if (!sandbox)
        return fail(error, -ENXIO, "the container is no longer confined");
    spec_set(&asked->name, sandbox->spec.name);
    int err = edit_start(&edit, client, asked, error);

    if (err)
        return err;
    spec_copy(&edit.next, asked, SPEC_NETWORK);
    dns_route_settle(&edit.next);
    if ((edit.next.kind->is_build && (err = compose_build_step(&edit.next, error))) ||
        (err = compose_check_apart(&edit.next, error)))
        return err;
    AUTO(change_free) struct change change = {0};

    if ((err = rules_change(edit.sandbox, &edit.next, &change, error)))
        return err;
    resolver_add(edit.sandbox);
    resolver_sync(client_reply, client);
    return REPLIES_LATER;
}

/* ---- The whole policy ---- */

/* Fails if that would change nothing. */
static int cut_to_bounds(void *arg, struct error *error)
{
    struct edit *edit = arg;

    if (compose_check(&edit->next, error))
        return compose_cut_to_ceiling(&edit->next, error);
    return strcmp(edit->next.bounds, edit->sandbox->spec.bounds) == 0 ? -EALREADY : 0;
}

/* The files cannot be applied, but the defaults and the ceiling still are. */
static int bring_under_ceiling(struct edit *edit, int err, struct error *error)
{
    struct error cause = *error, ignored;

    edit->is_typed = false;
    spec_free(&edit->next);
    spec_copy(&edit->next, &edit->sandbox->spec, SPEC_STATE);
    if (job_await(cut_to_bounds, edit, &ignored))
        return err;
    int outcome = put_in_force(edit, error);

    if (outcome >= 0)
        client_fail(edit->client, err, &cause);
    return outcome;
}

static int hold_back(void *arg, struct error *error)
{
    struct edit *edit = arg;

    return compose_hold_back(&edit->next, &edit->sandbox->spec, &edit->entries, error);
}

static int reload(struct edit *edit, const struct spec *asked, bool is_trusted, struct error *error)
{
    const struct policy *held_back = &edit->entries;
    char text[RULE_TEXT_SIZE];

    if (!asked->policy)
        return fail(error, -EINVAL, "the request holds no policy");
    spec_copy(&edit->next, asked, SPEC_POLICY);
    if (edit->next.own_policy && asked->own_policy)
        spec_set(&edit->next.own_policy, asked->own_policy);
    int err = is_trusted ? 0 : job_await(hold_back, edit, error);

    if (err)
        return err;
    edit->is_typed = true;
    if ((err = compose_check_apart(&edit->next, error)) ||
        (err = put_in_force(edit, error)) == -EINVAL)
        return bring_under_ceiling(edit, err, error);
    if (err <= 0)
        return err;
    json_object *names = json_set(edit->client->reply, "held_back", json_new_array());

    for (size_t i = 0; i < held_back->count && i < CHANGES_NAMED_MAX; i++)
        json_push_text(names, rule_format(&held_back->rules[i], text));
    json_set_int(edit->client->reply, "held_back_count", (int64_t)held_back->count);
    if (reattach_update(&edit->sandbox->spec, error))
        client_warn(edit->client, "its next start will have the policy that it had: %s",
                    error->text);
    return err;
}

int edits_update(struct client *client, struct spec *asked, struct error *error)
{
    AUTO(edit_free) struct edit edit = {0};
    int err = edit_start(&edit, client, asked, error);

    if (err || json_get_flag(client->request, "keep_edits"))
        return err ? err : reload(&edit, asked, true, error);
    edit.is_typed = has_allow_entry(asked->policy);
    compose_override(&edit.next, asked);
    compose_drop_edits(&edit.next);
    /* An attached container has no policy but what its operator gave it, and keeps the latest. */
    edit.next.is_kept = edit.keeps || edit.next.kind->has_record;
    return check_and_apply(&edit, error);
}

int edits_narrow(struct client *client, struct spec *asked, struct error *error)
{
    AUTO(edit_free) struct edit edit = {0};

    return edit_start(&edit, client, asked, error) ?: reload(&edit, asked, false, error);
}

int edits_reset(struct client *client, struct spec *asked, struct error *error)
{
    AUTO(edit_free) struct edit edit = {0};

    if (!asked->name && asked->container_id && !client->only_tries) { /* one that is stopped */
        int err = kept_reset(asked->container_id, error);

        if (!err)
            changes_record_stopped(client, asked->container_id, "reset");
        return err;
    }
    int err = edit_start(&edit, client, asked, error);

    if (err)
        return err;
    compose_reset(&edit.next);
    return check_and_apply(&edit, error);
}

/* ---- Single entries ---- */

/* An edit that another entry overrules has not done what its user thinks. */
static void warn_if_overruled(struct client *client, const struct policy *policy,
                              const struct rule *rule, bool allowing)
{
    char text[RULE_TEXT_SIZE], other[RULE_TEXT_SIZE];
    uint8_t protocol = rule->port_min ? rule->protocols & -rule->protocols : 0;

    /* Where the host's last request rule goes, `*` may be left to allow all there. */
    if (rule->deny || (allowing && rule_is_for_requests(rule)) ||
        (rule->kind != RULE_NAME && rule->kind != RULE_ADDRESS))
        return;
    struct judged judged =
        rule->name ? policy_judge_name(policy, rule->name, protocol, rule->port_min)
                   : policy_judge_address(policy, &rule->addr, protocol, rule->port_min);

    if (rule_is_for_requests(rule) && judged.verdict.action == ACTION_BROKER)
        return;
    if (allowing ? judged.match.rule && judged.verdict.reason == REASON_DENIED
                 : reason_passes(judged.verdict.reason))
        client_warn(client, "'%s' is still %s by '%s'", rule_format(rule, text),
                    allowing ? "denied" : "allowed", rule_format(judged.match.rule, other));
}

/* As in `postern allow one two example.com`, meant for both. */
static void warn_if_sandbox(struct client *client, const struct sandbox *sandbox,
                            const struct rule *rule)
{
    const struct sandbox *other = rule->kind == RULE_NAME ? sandbox_by_name(rule->name) : NULL;

    if (other && other != sandbox && !rule->deny && rule->protocols == PROTOCOL_ALL)
        client_warn(client,
                    "'%s' is a sandbox, and is now a host that %s may reach; one command edits one "
                    "sandbox, and `postern revoke %s %s` undoes this",
                    rule->name, sandbox->spec.name, sandbox->spec.name, rule->name);
}

static int apply_entries(void *arg, struct error *error)
{
    struct edit *edit = arg;
    struct client *client = edit->client;
    int64_t seconds = json_get_int(client->request, "seconds", 0);
    int err = policy_load(&edit->entries, edit->asked->policy ?: "", error);

    if (err)
        return err;
    if (edit->entries.count == 0 || seconds < 0 || seconds > UINT32_MAX)
        return fail(error, -EINVAL,
                    edit->entries.count ? "the duration is out of range" : "no entry was given");
    json_object *absent = json_get_flag(client->request, "is_one_of_many")
                              ? json_set(client->reply, "absent", json_new_array())
                              : NULL;
    uint64_t deadline_ns = seconds ? boot_ns() + (uint64_t)seconds * NS_PER_S : 0;

    return edit->allows
               ? compose_allow(&edit->next, &edit->entries, deadline_ns, edit->keeps, error)
               : compose_revoke(&edit->next, &edit->entries, absent, error);
}

static int edit_entries(struct client *client, const struct spec *asked, bool allowing,
                        struct error *error)
{
    AUTO(edit_free)
    struct edit edit = {.allows = allowing, .is_typed = allowing && has_allow_entry(asked->policy)};
    int err = edit_start(&edit, client, asked, error) ?: job_await(apply_entries, &edit, error);

    if (err || (err = check_and_apply(&edit, error)) <= 0)
        return err;
    for (size_t i = 0; i < edit.entries.count; i++) {
        warn_if_overruled(client, &edit.sandbox->ruleset->policy, &edit.entries.rules[i], allowing);
        if (allowing)
            warn_if_sandbox(client, edit.sandbox, &edit.entries.rules[i]);
    }
    return err;
}

int edits_allow(struct client *client, struct spec *asked, struct error *error)
{
    return edit_entries(client, asked, true, error);
}

int edits_revoke(struct client *client, struct spec *asked, struct error *error)
{
    return edit_entries(client, asked, false, error);
}
