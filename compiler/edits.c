#include "compiler/edits.h"

#include "compiler/admission.h"
#include "compiler/granted_hosts.h"
#include "compiler/narrowing.h"
#include "compiler/network_bounds.h"
#include "compiler/outcome.h"
#include "policies/idle.h"

struct edit {
    struct subject subject;
    struct outcome outcome;
    struct policy entries; /* to allow or revoke */
    struct change change;
    bool is_typed; /* it brings allow entries that somebody has just written */
};

static void edit_free(struct edit *edit)
{
    subject_free(&edit->subject);
    outcome_free(&edit->outcome);
    policy_free(&edit->entries);
}

/* Works out the outcome of the terms as they are now. */
static int compose(struct edit *edit, struct error *error)
{
    const struct terms *terms = &edit->subject.terms;
    struct outcome *outcome = &edit->outcome;

    outcome_free(outcome);
    edit->change.before = &edit->subject.in_force;
    edit->change.after = &outcome->policy;
    int err = compose_policy(terms, &outcome->policy, error);

    if (!err && edit->is_typed && outcome->policy.uses_broker)
        err = idle_check(&outcome->policy, &edit->subject.in_force, error);
    return err
               ?: granted_hosts_choose(&terms->spec.hosts, &outcome->policy, &outcome->hosts,
                                       error);
}

static int check_narrows(const struct edit *edit, struct error *error)
{
    const struct subject *subject = &edit->subject;

    if ((json_get_flag(subject->task->request, "must_narrow") ||
         json_get_flag(subject->client, "must_narrow")) &&
        !change_narrows(&edit->change))
        return fail(error, -EXDEV, "the edit would widen, and the label came from its image");
    return 0;
}

static int finish(struct edit *edit, struct error *error)
{
    return check_narrows(edit, error) ?: outcome_give(&edit->outcome, &edit->subject, error);
}

/* Neither a mistake in the configuration nor a newer ceiling may stand in the way of a lockdown. */
static int bound_and_finish(struct edit *edit, struct error *error)
{
    struct subject *subject = &edit->subject;
    struct error objection = {""};
    int is_out_of_bounds = compose_bounds(&subject->terms, &subject->settings, &objection);
    int err = compose(edit, error) ?: check_narrows(edit, error);

    if (is_out_of_bounds && err != -EXDEV &&
        (err || !change_narrows(&edit->change) ||
         policy_compare(&edit->outcome.policy, &subject->in_force) == 0))
        return fail(error, -EINVAL, "%s", objection.text);
    if (is_out_of_bounds && !err)
        outcome_warn(subject, "the edit only narrows, and so was made, but: %s", objection.text);
    return err ?: outcome_give(&edit->outcome, subject, error);
}

static bool has_allow_entry(const struct policy *policy)
{
    for (size_t i = 0; i < policy->count; i++)
        if (!policy->rules[i].deny)
            return true;
    return false;
}

int operation_attach(struct task *task, struct error *error)
{
    AUTO(edit_free) struct edit edit = {0};
    struct subject *subject = &edit.subject;
    struct admission admission = {.asked = &subject->asked,
                                  .refusal = json_get_text(task->request, "refusal"),
                                  .kept = json_get(task->request, "kept", json_type_object),
                                  .kept_error = json_get_text(task->request, "kept_error")};
    int err = subject_read(subject, task, error);

    if (err || (err = admission_settle(&admission, &subject->terms, &subject->settings, error)))
        return err;
    AUTO_FREE char *warnings = network_bounds_warnings(&subject->terms.spec);

    json_set_text(task->result, "warnings", warnings);
    json_set_text(task->result, "note", admission.note.text[0] ? admission.note.text : NULL);
    /* What an earlier start took must go on running. */
    edit.is_typed = !subject->asked.is_again && !subject->terms.spec.is_updated &&
                    subject->terms.added[true].count == 0;
    return compose(&edit, error) ?: finish(&edit, error);
}

int operation_update(struct task *task, struct error *error)
{
    AUTO(edit_free) struct edit edit = {0};
    struct terms *terms = &edit.subject.terms;
    int err = subject_read(&edit.subject, task, error);

    if (err || (err = terms_update(terms, &edit.subject.asked, error)))
        return err;
    bool keeps = json_get_flag(edit.subject.client, "keep");

    terms_drop_edits(terms);
    /* An attached container has no policy but what its operator gave it, and keeps the latest. */
    terms->is_kept = keeps || terms->spec.kind->has_record;
    edit.is_typed = has_allow_entry(&terms->given);
    edit.change.is_lockdown = terms->given.count == 0;
    edit.change.must_not_last =
        keeps && edit.is_typed && json_get_flag(edit.subject.client, "must_narrow");
    return bound_and_finish(&edit, error);
}

int operation_reset(struct task *task, struct error *error)
{
    AUTO(edit_free) struct edit edit = {0};
    int err = subject_read(&edit.subject, task, error);

    terms_reset(&edit.subject.terms);
    return err ?: bound_and_finish(&edit, error);
}

/* The files cannot be applied, for the cause in `error`. The defaults and the ceiling still are. */
static int bring_under_ceiling(struct edit *edit, struct error *error)
{
    struct subject *subject = &edit->subject;
    AUTO_POLICY struct policy bounds_before = {0};
    struct error ignored;

    edit->is_typed = false;
    if (subject_read_terms(subject, &subject->terms, &ignored))
        return -EINVAL;
    policy_add_all(&bounds_before, &subject->terms.bounds);
    if (compose_bounds(&subject->terms, &subject->settings, &ignored)
            ? compose_under_ceiling(&subject->terms, &subject->settings, &ignored)
            : policy_compare(&bounds_before, &subject->terms.bounds) == 0)
        return -EINVAL;
    json_set_text(subject->task->result, "failure", error->text);
    return compose(edit, error) ?: finish(edit, error);
}

static int reload(struct task *task, bool only_narrows, struct error *error)
{
    AUTO(edit_free) struct edit edit = {.is_typed = true};
    AUTO_TERMS struct terms now = {0};
    AUTO_POLICY struct policy held_back = {0};
    struct subject *subject = &edit.subject;
    struct terms *terms = &subject->terms;
    int err = subject_read(subject, task, error);

    if (err || (err = terms_give(terms, &subject->asked, error)) ||
        (only_narrows && (err = subject_read_terms(subject, &now, error))))
        return err;
    if (terms->spec.is_updated && subject->asked.own_policy) {
        policy_free(&terms->own);
        if ((err = policy_load(&terms->own, subject->asked.own_policy, error)))
            return err;
    }
    if (only_narrows)
        narrowing_hold_back(terms, &now, &held_back);
    if (compose_bounds(terms, &subject->settings, error) || compose(&edit, error))
        return bring_under_ceiling(&edit, error);
    outcome_name_entries(subject, "held_back", &held_back);
    if (terms->spec.kind->has_record)
        json_set_policy(task->result, "own_policy",
                        terms->spec.is_updated ? &terms->own : &terms->given);
    return finish(&edit, error);
}

int operation_reload(struct task *task, struct error *error)
{
    return reload(task, false, error);
}

int operation_narrow(struct task *task, struct error *error)
{
    return reload(task, true, error);
}

static int edit_entries(struct task *task, bool allows, struct error *error)
{
    AUTO(edit_free) struct edit edit = {0};
    struct subject *subject = &edit.subject;
    int err = subject_read(subject, task, error);

    if (err || (err = policy_load(&edit.entries, subject->asked.policy ?: "", error)))
        return err;
    int64_t seconds = json_get_int(subject->client, "seconds", 0);
    bool keeps = json_get_flag(subject->client, "keep");
    json_object *absent = json_get_flag(subject->client, "is_one_of_many")
                              ? json_set(outcome_reply(subject), "absent", json_new_array())
                              : NULL;

    if (edit.entries.count == 0 || seconds < 0 || seconds > UINT32_MAX)
        return fail(error, -EINVAL,
                    edit.entries.count ? "the duration is out of range" : "no entry was given");
    edit.is_typed = allows && has_allow_entry(&edit.entries);
    edit.change.must_not_last =
        keeps && edit.is_typed && json_get_flag(edit.subject.client, "must_narrow");
    err = allows
              ? compose_allow(&subject->terms, &edit.entries,
                              seconds ? boot_ns() + (uint64_t)seconds * NS_PER_S : 0, keeps, error)
              : compose_revoke(&subject->terms, &edit.entries, absent, error);
    if (!err && !(err = bound_and_finish(&edit, error)))
        outcome_review_entries(&edit.outcome, subject, &edit.entries, allows);
    return err;
}

int operation_allow(struct task *task, struct error *error)
{
    return edit_entries(task, true, error);
}

int operation_revoke(struct task *task, struct error *error)
{
    return edit_entries(task, false, error);
}

int operation_network(struct task *task, struct error *error)
{
    AUTO(edit_free) struct edit edit = {0};
    struct subject *subject = &edit.subject;
    int err = subject_read(subject, task, error);

    if (err)
        return err;
    admission_give_build_policy(&subject->terms, &subject->settings);
    err = compose_bounds(&subject->terms, &subject->settings, error) ?: compose(&edit, error);
    return err ?: finish(&edit, error);
}

int operation_refresh(struct task *task, struct error *error)
{
    AUTO(edit_free) struct edit edit = {0};
    int err = subject_read(&edit.subject, task, error) ?: compose(&edit, error);

    return err ?: finish(&edit, error);
}

int operation_check_settings(struct task *task, struct error *error)
{
    AUTO(settings_free) struct settings settings = {0};

    settings_take(&settings, task->request, &(struct spec){.kind = &kinds[KIND_BUILD]});
    json_set_text(task->result, "warnings", settings.bounds.warnings);
    return settings_check(&settings, error);
}
