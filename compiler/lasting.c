#include "compiler/lasting.h"

#include "policies/ceiling.h"

bool lasting_has_removal(const struct rule *rule)
{
    return !rule->deny;
}

bool lasting_has_addition(const struct rule *rule, bool is_kept)
{
    return is_kept || rule_restricts(rule);
}

/* A file that is read-only in a writable mount is writable again once the host has replaced it. */
static bool may_write_its_policy(const struct spec *spec)
{
    return spec->kind->hides_policy_file &&
           (spec->weak.count > 0 || (spec->sources.count > 0 && spec->sources.at[0].pin));
}

static bool has_deadline(const struct policy *policy)
{
    for (size_t i = 0; i < policy->count; i++)
        if (policy->rules[i].deadline_ns)
            return true;
    return false;
}

json_object *lasting_write(const struct terms *terms)
{
    AUTO_TERMS struct terms lasting = {0};

    for (size_t i = 0; i < terms->removed.count; i++)
        if (lasting_has_removal(&terms->removed.rules[i]))
            policy_add(&lasting.removed, &terms->removed.rules[i]);
    /* Of an entry, what it holds back lasts; what it allows or raises, only with --keep. */
    for (size_t i = 0; i < terms->added[false].count; i++)
        policy_add_restrictions(&lasting.added[false], &(struct policy){0},
                                &terms->added[false].rules[i]);
    policy_add_all(&lasting.added[true], &terms->added[true]);
    /* One that can rewrite its file could list a revoked host in other words. */
    bool has_policy =
        terms->spec.is_updated || (lasting.removed.count > 0 && may_write_its_policy(&terms->spec));

    if (!terms->spec.kind->is_container ||
        has_policy + lasting.removed.count + lasting.added[0].count + lasting.added[1].count == 0)
        return NULL;
    json_object *record = json_new();

    /* Deadlines must outlive a reboot, and so are times of day. Until then the clock may be set. */
    uint64_t clock_ns = boot_time_ns();

    terms_write_edits(&lasting, clock_ns, record);
    if (has_deadline(&lasting.added[false]) || has_deadline(&lasting.added[true]))
        json_set_id(record, "clock_ns", clock_ns);
    if (has_policy)
        json_set_policy(record, "policy", &terms->given);
    if (terms->is_kept)
        json_set_flag(record, "kept", true);
    return record;
}

int lasting_apply(struct terms *terms, json_object *record, bool widening, struct error *error)
{
    AUTO_SPEC struct spec update = {0};
    int err = record ? spec_read(&update, SPEC_POLICY, record, error) : 0;

    if (!err && update.policy) {
        err = terms_update(terms, &update, error);
        terms->is_kept = widening && json_get_flag(record, "kept");
        terms->is_within_own = !terms->is_kept;
    }
    if (!err && record)
        err = terms_read_edits(terms, record, json_get_id(record, "clock_ns") ?: boot_time_ns(),
                               error);
    if (!widening)
        policy_free(&terms->added[true]);
    return err ? fail(error, err, "the record of its edits is damaged: %s", error->text) : 0;
}
