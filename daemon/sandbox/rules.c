#include "daemon/sandbox/rules.h"

#include "daemon/children/broker.h"
#include "daemon/report/info_files.h"
#include "daemon/sandbox/meters.h"
#include "daemon/sandbox/state.h"
#include "loader/hooks.h"

/* An engine may make a namespace in a bare cgroup, and so may a weak container, and lead it out. */
static bool nests(const struct spec *spec)
{
    return spec->kind != &kinds[KIND_CGROUP] &&
           (spec->kind != &kinds[KIND_ATTACH] || spec->weak.count == 0);
}

static int point_to(struct sandbox *sandbox, const struct ruleset *ruleset, uint64_t broker_port,
                    bool is_unsaved, int cgroup, struct error *error)
{
    struct sandbox_config config = sandbox->config;

    ruleset_configure(ruleset, &config);
    config.broker_slot =
        broker_port > DNS_PORT_MIN ? (broker_port - DNS_PORT_MIN) % BROKER_SLOTS : 0;
    config.flags |= (is_unsaved ? CONFIG_UNSAVED : 0) |
                    (sandbox->guarding.is_on ? CONFIG_GUARDED : 0) |
                    (nests(&sandbox->spec) ? CONFIG_NESTS : 0);
    config_set_quarantine(&config, sandbox->is_quarantined);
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

int rules_enforce(struct sandbox *sandbox, int cgroup, struct error *error)
{
    struct ruleset *ruleset = sandbox->rules.ruleset;
    int err = meters_prepare(sandbox, ruleset, error) ?: rulesets_reserve(ruleset, NULL, error);

    if (!err && !ruleset->is_written && (err = ruleset_write(&postern.kernel, ruleset)))
        fail_errno(error, err, "cannot write the rules to the kernel");
    if (err)
        return err;
    ruleset->is_written = true;
    if ((err = point_to(sandbox, ruleset, sandbox->spec.broker_port, false, cgroup, error)))
        return err;
    info_write_policy(sandbox);
    broker_update(sandbox);
    return 0;
}

static void save_unsaved(int fd UNUSED, short what UNUSED, void *timer)
{
    struct sandbox *sandbox;
    struct error ignored;

    TAILQ_FOREACH (sandbox, &sandboxes, link)
        if ((sandbox->config.flags & CONFIG_UNSAVED) &&
            (state_save(sandbox->config.id, &sandbox->spec, &sandbox->rules, &ignored) ||
             point_to(sandbox, sandbox->rules.ruleset, sandbox->spec.broker_port, false, -1,
                      &ignored)))
            daemon_after(timer, NS_PER_S, save_unsaved, timer);
}

int rules_swap(struct sandbox *sandbox, struct spec *next, struct rules *rules,
               enum if_unstored then, struct error *unstored, struct error *error)
{
    static struct event *timer;
    uint64_t id = sandbox->config.id;
    int err = meters_prepare(sandbox, rules->ruleset, error)
                  ?: broker_prepare(sandbox, next, rules->ruleset, error);

    if (err)
        return err;
    if ((err = state_save(id, next, rules, unstored)) && then == UNSTORED_FAILS)
        return fail(error, err, "%s; nothing was changed", unstored->text);
    bool is_unsaved = err && (then == UNSTORED_HOLDS || (sandbox->config.flags & CONFIG_UNSAVED));

    if ((err = point_to(sandbox, rules->ruleset, next->broker_port, is_unsaved, -1, error))) {
        state_save(id, &sandbox->spec, &sandbox->rules, &(struct error){""});
        return err;
    }
    struct spec earlier = sandbox->spec;
    struct rules earlier_rules = sandbox->rules;

    sandbox->spec = *next;
    sandbox->rules = *rules;
    *next = earlier;
    *rules = earlier_rules;
    if (is_unsaved)
        daemon_after(&timer, NS_PER_S, save_unsaved, &timer);
    info_write_policy(sandbox);
    broker_update(sandbox);
    return 0;
}
