#include "daemon/sandbox/rules.h"

#include "daemon/children/broker.h"
#include "daemon/children/resolver.h"
#include "daemon/jobs.h"
#include "daemon/long_texts.h"
#include "daemon/report/info_files.h"
#include "daemon/sandbox/compose.h"
#include "daemon/sandbox/granted_hosts.h"
#include "daemon/sandbox/meters.h"
#include "daemon/sandbox/rulesets.h"
#include "daemon/sandbox/state.h"
#include "loader/hooks.h"
#include "policies/ceiling.h"
#include "policies/idle.h"

static void on_deadline(int fd, short what, void *arg);

/* A second at a time, since the loop's clock stands still while the host is suspended. */
static bool waits_for_deadline(struct sandbox *sandbox)
{
    uint64_t now = boot_ns(), left = sandbox->deadline_ns > now ? sandbox->deadline_ns - now : 0;

    daemon_after(&sandbox->deadline_timer, left < NS_PER_S ? left : NS_PER_S, on_deadline, sandbox);
    return left > 0;
}

/* The kernel stops new connections at a deadline by itself. This ends the open ones. */
static void watch_deadlines(struct sandbox *sandbox)
{
    const struct policy *policy = &sandbox->ruleset->policy;
    uint64_t first = UINT64_MAX;

    for (size_t i = 0; policy->has_deadlines && i < policy->count; i++)
        if (policy->rules[i].deadline_ns && policy->rules[i].deadline_ns < first)
            first = policy->rules[i].deadline_ns;
    sandbox->deadline_ns = first;
    if (first == UINT64_MAX)
        daemon_drop_event(&sandbox->deadline_timer);
    else
        waits_for_deadline(sandbox);
}

struct composing {
    const struct spec *spec;
    struct ruleset ruleset;
};

static int compose(void *arg, struct error *error)
{
    struct composing *composing = arg;
    int err = compose_ruleset(composing->spec, &composing->ruleset, error);

    composing->ruleset.text = err ? NULL : policy_format(&composing->ruleset.policy);
    return err;
}

static int discard(void *ruleset, struct error *error UNUSED)
{
    ruleset_free(ruleset);
    return 0;
}

/* A long policy is read once, however many sandboxes have it. */
static struct ruleset *share_by_recipe(const struct spec *spec, const char *recipe)
{
    const struct ruleset *known = rulesets_by_recipe(recipe);
    struct ruleset like = {.policy = known ? known->policy : (struct policy){0}};
    struct ruleset *ruleset =
        known && granted_hosts_choose(&spec->hosts, &like, &(struct error){""}) == 0
            ? rulesets_share_if_there(&like)
            : NULL;

    hosts_free(&like.hosts);
    return ruleset;
}

static int share_ruleset(const struct spec *spec, struct ruleset **ruleset, struct error *error)
{
    bool is_long = strnlen(spec->policy, JOB_BYTES_MIN) + strnlen(spec->bounds, JOB_BYTES_MIN) >=
                   JOB_BYTES_MIN;
    struct composing composing = {spec, {.recipe = is_long ? compose_recipe(spec) : NULL}};
    struct ruleset *shared = share_by_recipe(spec, composing.ruleset.recipe);
    int err = shared ? 0 : job_await(compose, &composing, error);

    if (!err)
        *ruleset = shared ?: rulesets_share(&composing.ruleset);
    if (composing.ruleset.policy.count > 0)
        job_await(discard, &composing.ruleset, NULL);
    ruleset_free(&composing.ruleset);
    return err;
}

static int point_to(struct sandbox *sandbox, const struct ruleset *ruleset, uint64_t broker_port,
                    bool is_unsaved, int cgroup, struct error *error)
{
    struct sandbox_config config = sandbox->config;

    ruleset_configure(ruleset, &config);
    config.broker_slot =
        broker_port > DNS_PORT_MIN ? (broker_port - DNS_PORT_MIN) % BROKER_SLOTS : 0;
    config.flags |= (is_unsaved ? CONFIG_UNSAVED : 0) | (sandbox->is_guarded ? CONFIG_GUARDED : 0);
    int err = cgroup < 0 ? hooks_configure(&postern.kernel, &config)
                         : hooks_attach(&postern.kernel, cgroup, config.own_netns, &config);

    if (err)
        return fail_errno(error, err, "cannot attach to the cgroup %s", sandbox->path);
    sandbox->config = config;
    /* This fails only if that cgroup is gone, and its broker with it. */
    if (sandbox->broker_cgroup_id)
        (void)hooks_configure_broker(&postern.kernel, sandbox->broker_cgroup_id, &config);
    return 0;
}

struct idle_question {
    const struct policy *policy, *known;
};

static int ask_if_idle(void *arg, struct error *error)
{
    const struct idle_question *question = arg;

    return idle_check(question->policy, question->known, error);
}

static int check_idle(const struct policy *policy, const struct policy *known, struct error *error)
{
    return policy->uses_broker
               ? job_await(ask_if_idle, &(struct idle_question){policy, known}, error)
               : 0;
}

/* What an earlier daemon or an earlier start took must go on running. */
static bool is_stored(const struct sandbox *sandbox)
{
    const struct spec *spec = &sandbox->spec;

    ARRAY_EACH (addition, &spec->added)
        if (addition->is_kept)
            return true;
    return sandbox->is_restored || spec->is_again || spec->own_policy;
}

int rules_compose(struct sandbox *sandbox, struct error *error)
{
    int err = share_ruleset(&sandbox->spec, &sandbox->ruleset, error);

    return err || is_stored(sandbox) ? err : check_idle(&sandbox->ruleset->policy, NULL, error);
}

int rules_enforce(struct sandbox *sandbox, int cgroup, struct error *error)
{
    int err = meters_prepare(sandbox, &sandbox->ruleset->policy, error)
                  ?: rulesets_write(sandbox->ruleset, NULL, error);

    resolver_prepare(sandbox->ruleset);
    if (err || (err = point_to(sandbox, sandbox->ruleset, sandbox->spec.broker_port, false, cgroup,
                               error)))
        return err;
    watch_deadlines(sandbox);
    info_write_policy(sandbox);
    broker_update(sandbox);
    return 0;
}

static void save_later(void);

static void on_save_due(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    struct sandbox *sandbox;
    struct error ignored;

    TAILQ_FOREACH (sandbox, &sandboxes, link)
        if ((sandbox->config.flags & CONFIG_UNSAVED) &&
            (job_is_holding(sandbox) || state_save(sandbox->config.id, &sandbox->spec, &ignored) ||
             point_to(sandbox, sandbox->ruleset, sandbox->spec.broker_port, false, -1, &ignored)))
            save_later();
}

static void save_later(void)
{
    static struct event *timer;

    daemon_after(&timer, NS_PER_S, on_save_due, NULL);
}

static int swap_in(struct sandbox *sandbox, struct spec *next, struct ruleset *ruleset,
                   struct error *unsaved, struct error *error)
{
    bool is_edit = next != &sandbox->spec, is_unsaved = sandbox->config.flags & CONFIG_UNSAVED;
    struct error ignored;
    int err = meters_prepare(sandbox, &ruleset->policy, error) ?: broker_prepare(sandbox, next, &ruleset->policy, error)
                  ?: rulesets_write(ruleset, sandbox->ruleset, error);

    if (err)
        return err;
    resolver_prepare(ruleset);
    if (is_edit && (is_unsaved = (err = state_save(sandbox->config.id, next, unsaved)) != 0)) {
        if (!policy_is_within(&ruleset->policy, &sandbox->ruleset->policy))
            return fail(error, err, "%s; nothing was changed", unsaved->text);
        save_later();
    }
    err = point_to(sandbox, ruleset, next->broker_port, is_unsaved, -1, error);
    if (err && is_edit)
        state_save(sandbox->config.id, &sandbox->spec, &ignored);
    return err;
}

void change_free(struct change *change)
{
    difference_free(&change->entries);
}

/* At a deadline, `next` is the sandbox's own spec. */
int rules_change(struct sandbox *sandbox, struct spec *next, struct change *change,
                 struct error *error)
{
    struct ruleset *before = sandbox->ruleset, *fresh = NULL;
    bool is_edit = next != &sandbox->spec;

    if (is_edit)
        long_texts_share(next);
    int err = share_ruleset(next, &fresh, error);

    if (!err && change->is_typed)
        err = check_idle(&fresh->policy, &before->policy, error);
    err = err ?: swap_in(sandbox, next, fresh, &change->unsaved, error);
    if (!err) {
        struct spec earlier = sandbox->spec;

        sandbox->spec = *next;
        *next = earlier;
    }
    if (is_edit)
        long_texts_drop(next);
    if (err && fresh)
        rulesets_release(fresh);
    if (err)
        return err;
    sandbox->ruleset = fresh;
    watch_deadlines(sandbox);
    broker_update(sandbox);
    change->swept = aborts_sweep(sandbox, before);
    change->entries = difference_between(&before->policy, &fresh->policy);
    info_write_policy(sandbox);
    rulesets_release(before);
    return 0;
}

/* Its sandbox may have ended or changed while this job was queued. */
static void expire(void *arg)
{
    AUTO_FREE uint64_t *id = arg;
    struct sandbox *sandbox = sandbox_by_id(*id);
    AUTO(change_free) struct change change = {0};
    struct error error;

    if (!sandbox || sandbox->damage || sandbox->deadline_ns > boot_ns())
        return;
    job_hold(sandbox);
    if (rules_change(sandbox, &sandbox->spec, &change, &error) == 0) {
        resolver_set_policy(sandbox, NULL, NULL);
        changes_record(NULL, sandbox, "expire", &change.entries);
        return;
    }
    say("%s: cannot end a timed entry's connections yet: %s", sandbox->spec.name, error.text);
    daemon_after(&sandbox->deadline_timer, NS_PER_S, on_deadline, sandbox);
}

static void on_deadline(int fd UNUSED, short what UNUSED, void *arg)
{
    struct sandbox *sandbox = arg;

    if (waits_for_deadline(sandbox))
        return;
    uint64_t *id = xcalloc(1, sizeof(*id));

    *id = sandbox->config.id;
    daemon_drop_event(&sandbox->deadline_timer);
    if (job_is_holding(sandbox) || strlen(sandbox->ruleset->text) >= JOB_BYTES_MIN ||
        broker_runs(sandbox))
        jobs_add(expire, id);
    else
        expire(id);
}
