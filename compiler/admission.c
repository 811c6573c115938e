#include "compiler/admission.h"

#include "compiler/lasting.h"

static const struct spec no_policy = {.policy = ""};

void admission_give_build_policy(struct terms *terms, const struct settings *settings)
{
    if (terms->spec.sources.count > 0 || settings->err || !settings->bounds.has_build)
        return;
    policy_free(&terms->given);
    policy_add_all(&terms->given, &settings->bounds.build);
    policy_seal(&terms->given);
    ARRAY_ADD(&terms->spec.sources, (struct source){.origin = xstrdup("build-policy"),
                                                    .text = policy_format(&terms->given)});
}

/*
 * What an image or a Dockerfile offers becomes the policy only if the operator has set a bound for
 * it, or trusts images. Otherwise a container is refused, and a build step reaches nothing.
 */
static int take_offer(struct admission *admission, struct terms *terms,
                      const struct settings *settings, struct error *error)
{
    struct spec offer = *admission->asked;
    const struct kind *kind = terms->spec.kind;
    const char *origin = offer.sources.count > 0 ? offer.sources.at[0].origin : NULL;

    offer.policy = offer.offered;
    if (settings_check(settings, error))
        return -EINVAL;
    if (bounds_ceiling(&settings->bounds, 0) ||
        (kind->is_build ? settings->bounds.has_build : settings->trusts_images))
        return terms_give(terms, &offer, error);
    if (!kind->is_build)
        return fail(error, -EPERM,
                    "%s is no policy, since %s; %s, or set a ceiling or `image-policy = trust` in "
                    "postern.conf",
                    origin ?: "its variable",
                    kind->is_of_pod ? "a pod's cannot be told from its image's"
                                    : "an image must not choose its own",
                    kind->is_of_pod
                        ? "use the annotation postern/allow"
                        : "mount a policy file, or give your own value with -e (with a comma at "
                          "its end, if it is the same)");
    fail(&admission->note, 0,
         "this step's AGENT_ALLOWED_EGRESS opens nothing, since a Dockerfile must not choose its "
         "own policy; set `build-policy` or a ceiling in postern.conf");
    return terms_give(terms, &no_policy, error);
}

/* As after an update to no policy, but without the host's defaults. */
static int deny_all(struct terms *terms, struct error *error)
{
    terms_reset(terms);
    policy_free(&terms->bounds);
    return terms_update(terms, &no_policy, error);
}

/* What --keep added may be above a newer ceiling. That must not stop the container for good. */
static int settle_with_kept(struct admission *admission, struct terms *terms,
                            const struct settings *settings, struct error *error)
{
    if (admission->kept_error || lasting_apply(terms, admission->kept, true, error)) {
        fail(&admission->note, 0, "it is denied everything until `postern update`: %s",
             admission->kept_error ?: error->text);
        return deny_all(terms, error);
    }
    if (compose_bounds(terms, settings, error) == 0)
        return 0;
    fail(&admission->note, 0, "what --keep had widened is left out: %s", error->text);
    terms_reset(terms);
    return lasting_apply(terms, admission->kept, false, error)
               ?: compose_bounds(terms, settings, error);
}

static int settle(struct admission *admission, struct terms *terms, const struct settings *settings,
                  struct error *error)
{
    const struct spec *asked = admission->asked;
    int err = asked->offered ? take_offer(admission, terms, settings, error)
                             : terms_give(terms, asked, error);

    if (admission->refusal)
        return fail(error, -EPERM, "%s", admission->refusal);
    if (asked->is_lost)
        return fail(error, -EBADMSG, "its stored policy cannot be used");
    if (err)
        return err;
    admission_give_build_policy(terms, settings);
    return settle_with_kept(admission, terms, settings, error);
}

int admission_settle(struct admission *admission, struct terms *terms,
                     const struct settings *settings, struct error *error)
{
    int err = settle(admission, terms, settings, error);

    if (!err || !admission->asked->is_again)
        return err;
    fail(&admission->note, 0,
         "it has restarted, and is denied everything until `postern update`: %s", error->text);
    return deny_all(terms, error);
}
