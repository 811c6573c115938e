#include "daemon/sandbox/admission.h"

#include "daemon/sandbox/compose.h"
#include "daemon/sandbox/kept.h"
#include "daemon/settings.h"

int admission_check_weak(const struct spec *spec, const struct texts *weaknesses,
                         struct error *error)
{
    AUTO(config_free) struct config config = {0};
    AUTO_FREE char *causes = NULL;

    if (weaknesses->count == 0 || spec->consent == CONSENT_GIVEN)
        return 0;
    if (settings_read(&config, error))
        return -EINVAL;
    /* What was attached when `mark` was the default must not be cut off by its next restart. */
    if (config.weak ? config_says(config.weak, "mark")
                    : spec->is_again && spec->consent == CONSENT_UNASKED)
        return 0;
    ARRAY_EACH (cause, weaknesses) {
        text_append(&causes, weaknesses->count > 1 ? "\n  " : " ");
        text_append(&causes, *cause);
    }
    return fail(
        error, -EPERM,
        "%s was not confined, since it could get past its policy (%s`weak = mark` accepts that):%s",
        spec->name ?: "it", spec->consent == CONSENT_WITHHELD ? "--weak or " : "", causes);
}

static void deny_all(struct spec *spec)
{
    compose_reset(spec);
    if (!spec->policy)
        spec_set(&spec->policy, "");
    compose_override(spec, &(struct spec){.policy = (char[]){""}});
    spec_set(&spec->bounds, "");
}

/* What --keep added may be above a newer ceiling. That must not stop the container for good. */
static int settle_with_kept(struct spec *spec, struct error *note, struct error *error)
{
    if (kept_apply(spec, true, error)) {
        deny_all(spec);
        fail(note, 0, "it is denied everything until `postern update`: %s", error->text);
        return 0;
    }
    if (compose_check_apart(spec, error) == 0)
        return 0;
    fail(note, 0, "what --keep had widened is left out: %s", error->text);
    compose_reset(spec);
    return kept_apply(spec, false, error) ?: compose_check_apart(spec, error);
}

int admission_settle(struct spec *spec, struct error *note, struct error *error)
{
    /* An `attach` that somebody typed starts afresh. */
    bool has_past = spec->kind->is_container && (spec->is_again || !spec->kind->has_record);
    int err = admission_check_weak(spec, &spec->weak, error);

    note->text[0] = '\0';
    spec_set(&spec->own_policy, NULL);
    compose_drop_edits(spec);
    if (!err && spec->offered)
        err = compose_take_offer(spec, note, error);
    if (!err && spec->kind->is_build)
        err = compose_build_step(spec, error);
    if (!err && spec->is_lost)
        err = fail(error, -EBADMSG, "its stored policy cannot be used");
    if (!err)
        err = has_past && spec->policy ? settle_with_kept(spec, note, error)
                                       : compose_check_apart(spec, error);
    if (!err || !spec->is_again)
        return err;
    deny_all(spec);
    return fail(note, 0, "it has restarted, and is denied everything until `postern update`: %s",
                error->text);
}
