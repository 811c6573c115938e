#include "daemon/sandbox/compose.h"

#include "daemon/jobs.h"
#include "daemon/sandbox/granted_hosts.h"
#include "daemon/sandbox/pod_bounds.h"
#include "daemon/sandbox/short_names.h"
#include "daemon/sandbox/state.h"
#include "daemon/settings.h"
#include "policies/bounds.h"
#include "policies/ceiling.h"
#include "policies/limits.h"
#include "protocol/secrets.h"

static int add_text(struct policy *policy, const char *text, uint64_t deadline_ns,
                    struct error *error)
{
    AUTO_POLICY struct policy read = {0};
    int err = policy_load(&read, text, error);

    for (size_t i = 0; !err && i < read.count; i++) {
        struct rule rule = read.rules[i];

        rule.deadline_ns = deadline_ns;
        policy_add(policy, &rule);
    }
    return err;
}

static void store_text(char **text, struct policy *policy)
{
    policy_seal(policy);
    free(*text);
    *text = policy_format(policy);
}

/* The additions that end with the sandbox, and those that are kept. */
struct added {
    struct policy by_kept[2];
};

static void added_free(struct added *added)
{
    policy_free(&added->by_kept[false]);
    policy_free(&added->by_kept[true]);
}

static int load_added(const struct spec *spec, struct added *added, struct error *error)
{
    uint64_t now = boot_ns();
    int err = 0;

    ARRAY_EACH (one, &spec->added)
        if (!err && (!one->deadline_ns || one->deadline_ns > now))
            err = add_text(&added->by_kept[one->is_kept], one->entry, one->deadline_ns, error);
    return err;
}

static void store_added(struct spec *spec, struct added *added)
{
    char text[RULE_TEXT_SIZE];

    while (spec->added.count > 0)
        free(spec->added.at[--spec->added.count].entry);
    for (int is_kept = false; is_kept <= true; is_kept++) {
        struct policy *policy = &added->by_kept[is_kept];

        policy_seal(policy);
        for (size_t i = 0; i < policy->count; i++)
            ARRAY_ADD(&spec->added, (struct addition){xstrdup(rule_format(&policy->rules[i], text)),
                                                      policy->rules[i].deadline_ns, is_kept});
    }
}

/* The policy before any addition, sealed. */
static int load_base(const struct spec *spec, struct policy *policy, struct error *error)
{
    AUTO_POLICY struct policy removed = {0};
    AUTO_POLICY struct policy own = {0};
    int err = policy_load(policy, spec->policy, error);

    if (err || (err = policy_load(&removed, spec->removed, error)))
        return err;
    if (removed.count > 0)
        policy_remove_all(policy, &removed);
    if (!spec->is_cut || (err = policy_load(&own, spec->own_policy ?: "", error)))
        return err;
    /* Before the cut and after it: a revoked entry must not let in those that it covered. */
    policy_cut_to(policy, &own);
    policy_remove_all(policy, &removed);
    return 0;
}

/* Takes out the limits on all traffic whose place one in `newer` takes: those of its period. */
static void drop_replaced(struct policy *policy, const struct policy *newer)
{
    AUTO_POLICY struct policy totals = {0};

    for (size_t i = 0; newer->has_limits && i < newer->count; i++)
        if (newer->rules[i].is_total && !newer->rules[i].is_firm)
            policy_add(&totals, &newer->rules[i]);
    if (totals.count > 0)
        policy_remove_all(policy, &totals);
}

/* Everything but the bounds, not yet sealed. */
static int load_own(const struct spec *spec, struct policy *policy, struct error *error)
{
    AUTO(added_free) struct added added = {0};
    int err = load_base(spec, policy, error) ?: load_added(spec, &added, error);

    for (int is_kept = true; is_kept >= false; is_kept--) {
        drop_replaced(policy, &added.by_kept[is_kept]);
        policy_add_all(policy, &added.by_kept[is_kept]);
    }
    return err;
}

void compose_drop_edits(struct spec *spec)
{
    AUTO(added_free) struct added none = {0};

    spec_set(&spec->removed, "");
    store_added(spec, &none);
}

static void trade_own(struct spec *spec)
{
    struct spec before = *spec;

    spec->policy = before.own_policy;
    spec->sources = before.own_sources;
    spec->own_policy = before.policy;
    spec->own_sources = before.sources;
}

void compose_override(struct spec *spec, const struct spec *given)
{
    if (!spec->own_policy)
        trade_own(spec);
    spec_copy(spec, given, SPEC_POLICY);
    spec->is_cut = spec->is_kept = false;
}

void compose_reset(struct spec *spec)
{
    if (spec->own_policy) {
        spec_copy(spec, &(struct spec){0}, SPEC_POLICY);
        trade_own(spec);
    }
    spec->is_cut = spec->is_kept = false;
    compose_drop_edits(spec);
}

static int read_bounds(const struct spec *spec, struct config *config, struct bounds *bounds,
                       struct error *error)
{
    if (settings_read(config, error) || bounds_read(bounds, config, error))
        return -EINVAL;
    if (spec->pod_namespace)
        return bounds_read_namespace(bounds, config, spec->pod_namespace, error);
    return spec->kind->is_build ? bounds_read_build(bounds, config, error) : 0;
}

int compose_build_step(struct spec *spec, struct error *error)
{
    AUTO(config_free) struct config config = {0};
    AUTO(bounds_free) struct bounds bounds = {0};
    int err = spec->sources.count > 0 ? 0 : read_bounds(spec, &config, &bounds, error);

    if (err || !bounds.has_build)
        return err;
    store_text(&spec->policy, &bounds.build);
    ARRAY_ADD(&spec->sources,
              (struct source){.origin = xstrdup("build-policy"), .text = xstrdup(spec->policy)});
    return 0;
}

int compose_take_offer(struct spec *spec, struct error *note, struct error *error)
{
    AUTO(config_free) struct config config = {0};
    AUTO(bounds_free) struct bounds bounds = {0};
    const char *origin = spec->sources.count > 0 ? spec->sources.at[0].origin : NULL;
    int err = read_bounds(spec, &config, &bounds, error);

    if (err)
        return err;
    if (bounds_ceiling(&bounds, 0) ||
        (spec->kind->is_build ? bounds.has_build : config_says(config.image_policy, "trust"))) {
        free(spec->policy);
        spec->policy = TAKE(spec->offered);
        return 0;
    }
    if (!spec->kind->is_build)
        return fail(error, -EPERM,
                    "%s is no policy, since %s; %s, or set a ceiling or `image-policy = trust` in "
                    "postern.conf",
                    origin ?: "its variable",
                    spec->kind->is_of_pod ? "a pod's cannot be told from its image's"
                                          : "an image must not choose its own",
                    spec->kind->is_of_pod
                        ? "use the annotation postern/allow"
                        : "mount a policy file, or give your own value with -e (with a comma at "
                          "its end, if it is the same)");
    spec_copy(spec, &(struct spec){.policy = (char[]){""}}, SPEC_POLICY);
    return fail(note, 0,
                "this step's AGENT_ALLOWED_EGRESS opens nothing, since a Dockerfile must not "
                "choose its own policy; set `build-policy` or a ceiling in postern.conf");
}

int compose_check(struct spec *spec, struct error *error)
{
    AUTO(config_free) struct config config = {0};
    AUTO(bounds_free) struct bounds bounds = {0};
    AUTO_POLICY struct policy own = {0};
    AUTO_POLICY struct policy host = {0};

    if (!spec->policy)
        return fail(error, -EINVAL, "the request holds no policy");
    int err = read_bounds(spec, &config, &bounds, error);

    if (err || (err = load_own(spec, &own, error)))
        return err;
    own.source_bytes = (size_t)spec->policy_bytes;
    if (bounds_apply(&bounds, &own, error) || bounds_apply(&bounds, &host, error))
        return -EINVAL;
    store_text(&spec->bounds, &host);
    spec->is_bounded = own.is_bounded;
    if (spec->kind->is_container && !spec->kind->is_pause)
        pod_bounds_apply(spec, &own, &bounds, &config);
    short_names_bound(spec, &own, &bounds);
    return 0;
}

static int check_spec(void *spec, struct error *error)
{
    return compose_check(spec, error);
}

int compose_check_apart(struct spec *spec, struct error *error)
{
    return job_await(check_spec, spec, error);
}

static void cut_to(struct policy *base, struct added *added, struct policy ceiling)
{
    ceiling.audit = false; /* a ceiling cannot grant it */
    policy_cut_to(base, &ceiling);
    for (int is_kept = false; is_kept <= true; is_kept++) {
        policy_seal(&added->by_kept[is_kept]);
        AUTO_POLICY struct policy above = policy_excess(&added->by_kept[is_kept], &ceiling);
        AUTO_POLICY struct policy allowing = {0};

        for (size_t i = 0; i < above.count; i++)
            if (!above.rules[i].deny)
                policy_add(&allowing, &above.rules[i]);
        policy_remove_all(&added->by_kept[is_kept], &allowing);
    }
}

int compose_cut_to_ceiling(struct spec *spec, struct error *error)
{
    AUTO(config_free) struct config config = {0};
    AUTO(bounds_free) struct bounds bounds = {0};
    AUTO(added_free) struct added added = {0};
    AUTO_POLICY struct policy base = {0};
    int err = read_bounds(spec, &config, &bounds, error);

    if (err || !bounds_ceiling(&bounds, 0) || (err = load_base(spec, &base, error)) ||
        (err = load_added(spec, &added, error)))
        return err;
    for (size_t i = 0; bounds_ceiling(&bounds, i); i++)
        cut_to(&base, &added, *bounds_ceiling(&bounds, i));
    store_text(&spec->policy, &base);
    store_added(spec, &added);
    return compose_check(spec, error);
}

/* The setting changes what the defaults and the edits mean too, so a change of it never passes. */
static int cut_text(char **text, const char *limit, const char *revoked, struct policy *held_back,
                    struct error *error)
{
    AUTO_POLICY struct policy policy = {0};
    AUTO_POLICY struct policy before = {0};
    AUTO_POLICY struct policy removed = {0};
    int err = policy_load(&policy, *text, error) ?: policy_load(&before, limit, error) ?: policy_load(&removed, revoked, error);

    policy_remove_all(&policy, &removed);
    policy_remove_all(&before, &removed);
    AUTO_POLICY struct policy excess = policy_excess(&policy, &before);
    bool has_same_setting = policy.bare_subtree == before.bare_subtree;

    if (err || (has_same_setting && excess.count == 0))
        return err;
    policy_add_all(held_back, &excess);
    if (!has_same_setting)
        policy_add(held_back, &(struct rule){.kind = RULE_BARE_SUBTREE, .protocols = PROTOCOL_ALL});
    policy_seal(held_back);
    policy_cut_to(has_same_setting ? &policy : &before, has_same_setting ? &before : &policy);
    store_text(text, has_same_setting ? &policy : &before);
    return 0;
}

int compose_hold_back(struct spec *next, const struct spec *now, struct policy *held_back,
                      struct error *error)
{
    int err = cut_text(&next->policy, now->policy, now->removed, held_back, error);

    return err || !next->own_policy
               ? err
               : cut_text(&next->own_policy, now->own_policy, "", held_back, error);
}

int compose_allow(struct spec *spec, struct policy *entries, uint64_t deadline_ns, bool is_kept,
                  struct error *error)
{
    AUTO(added_free) struct added added = {0};
    int err = load_added(spec, &added, error);

    if (err)
        return err;
    /* The kernel can end a rule on time, but cannot reshape the others. */
    if (deadline_ns && entries->bare_subtree)
        return fail(error, -EINVAL, "bare-names=subtree cannot be allowed for a time");
    drop_replaced(&added.by_kept[false], entries);
    if (is_kept)
        drop_replaced(&added.by_kept[true], entries);
    for (struct rule *rule = entries->rules; rule && rule < entries->rules + entries->count;
         rule++) {
        if (deadline_ns && rule->is_total)
            return fail(error, -EINVAL,
                        "upload= cannot be set for a time; give it a period, as in upload=10M/1h");
        rule->deadline_ns = deadline_ns;
        policy_add(&added.by_kept[is_kept && (!rule->deny || rule->is_total)], rule);
    }
    store_added(spec, &added);
    return 0;
}

/* Takes one entry out of the policies, and notes in `removed` what `reload` must leave out. */
static bool revoke_one(const struct rule *rule, struct policy *own, struct added *added,
                       struct policy *removed)
{
    AUTO_POLICY struct policy entry = {0};

    policy_add(&entry, rule);
    policy_seal(&entry);
    size_t count = policy_remove_all(own, &entry);

    if (count > 0)
        policy_add(removed, rule);
    count += policy_remove_all(&added->by_kept[false], &entry);
    return count + policy_remove_all(&added->by_kept[true], &entry) > 0;
}

int compose_revoke(struct spec *spec, const struct policy *entries, json_object *absent,
                   struct error *error)
{
    AUTO_POLICY struct policy own = {0};
    AUTO(added_free) struct added added = {0};
    AUTO_POLICY struct policy removed = {0};
    char text[RULE_TEXT_SIZE];
    int err = load_base(spec, &own, error);

    if (err || (err = policy_load(&removed, spec->removed, error)) ||
        (err = load_added(spec, &added, error)))
        return err;
    /* Backwards, so that `name:443` finds its rule before a plain `name` takes them all. */
    for (size_t i = entries->count; i-- > 0;) {
        if (revoke_one(&entries->rules[i], &own, &added, &removed))
            continue;
        if (!absent)
            return fail(
                error, -ENOENT,
                "'%s' is not one of the sandbox's own entries, so nothing was changed; to "
                "shut out what a wider entry or a default allows, allow it with a '!' in front",
                rule_format(&entries->rules[i], text));
        json_push_text(absent, rule_format(&entries->rules[i], text));
    }
    store_text(&spec->removed, &removed);
    store_added(spec, &added);
    return 0;
}

/* A secret opens no host, and only sends those that it is for to the broker. */
static int add_loans(const struct spec *spec, struct policy *policy, struct error *error)
{
    ARRAY_EACH (loan, &spec->loans) {
        AUTO_POLICY struct policy hosts = {0};

        if (policy_load(&hosts, loan->hosts, error))
            return -EINVAL;
        for (size_t i = 0; i < hosts.count; i++) {
            struct rule force = rule_force_alone(&hosts.rules[i]);

            force.inspects = true;
            if (!hosts.rules[i].deny)
                policy_add(policy, &force);
        }
    }
    return 0;
}

/* It shares the spec's texts. A policy is made from this alone, so equal recipes are one policy. */
static struct spec ingredients_of(const struct spec *spec, struct loan loans[LOANS_MAX])
{
    if (spec->loans.count > LOANS_MAX)
        return *spec;
    for (size_t i = 0; i < spec->loans.count; i++)
        loans[i] = (struct loan){.name = "", .placeholder = "", .hosts = spec->loans.at[i].hosts};
    return (struct spec){.policy = spec->policy,
                         .own_policy = spec->is_cut ? spec->own_policy : NULL,
                         .is_cut = spec->is_cut,
                         .removed = spec->removed,
                         .added = spec->added,
                         .bounds = spec->bounds,
                         .is_bounded = spec->is_bounded,
                         .search = spec->search,
                         .search_bounds = spec->search_bounds,
                         .own_domain = spec->own_domain,
                         .pod_namespace = spec->pod_namespace,
                         .loans = {loans, spec->loans.count}};
}

char *compose_recipe(const struct spec *spec)
{
    struct loan loans[LOANS_MAX];
    struct spec ingredients = ingredients_of(spec, loans);

    ARRAY_EACH (addition, &spec->added)
        if (addition->deadline_ns)
            return NULL;
    return state_format(&ingredients);
}

int compose_ruleset(const struct spec *whole, struct ruleset *ruleset, struct error *error)
{
    AUTO_POLICY struct policy covered = {0};
    struct loan loans[LOANS_MAX];
    const struct spec ingredients = ingredients_of(whole, loans), *spec = &ingredients;
    int err = load_own(spec, &ruleset->policy, error);

    if (err || (err = add_text(&ruleset->policy, spec->bounds, 0, error)) ||
        (err = add_loans(spec, &ruleset->policy, error)) ||
        (err = policy_load(&covered, spec->search_bounds ?: "", error)))
        return err;
    AUTO_POLICY struct policy expansions =
        short_names_expand(spec, &ruleset->policy, spec->search_bounds ? &covered : NULL);

    policy_add_all(&ruleset->policy, &expansions);
    policy_seal(&ruleset->policy);
    ruleset->policy.is_bounded = spec->is_bounded;
    if (limits_gather(&ruleset->policy, &(struct limits){0}, error) < 0)
        return -EINVAL;
    return granted_hosts_choose(&whole->hosts, ruleset, error);
}
