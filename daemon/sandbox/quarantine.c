#include "daemon/sandbox/quarantine.h"

#include "base/cgroup.h"
#include "daemon/children/resolver.h"
#include "daemon/report/changes.h"
#include "loader/hooks.h"

void quarantine_decide(struct sandbox *sandbox)
{
    struct sandbox_config live;
    struct error ignored;

    /* The last daemon could not store the order, and a restart must not lift it. */
    if (sandbox->is_restored && !quarantine_orders_covering(sandbox) &&
        hooks_read_config(&postern.kernel, sandbox->config.id, &live) &&
        (live.flags & CONFIG_QUARANTINED))
        quarantine_orders_add(quarantine_order_of(sandbox), &ignored, &ignored);
    sandbox->is_quarantined = quarantine_orders_covering(sandbox);
}

/* Only the kernel knows its config, and its programs may be too old to know the flag. */
static int learn_of_damaged(const struct sandbox *sandbox, struct sandbox_config *config)
{
    AUTO_FD int cgroup = cgroup_open_by_id(sandbox->config.id);

    if (cgroup < 0 || !hooks_read_config(&postern.kernel, sandbox->config.id, config))
        return cgroup < 0 ? cgroup : -ENODATA;
    return hooks_attach(&postern.kernel, cgroup, config->own_netns, NULL);
}

static int tell_kernel(struct sandbox *sandbox, bool is_on)
{
    struct sandbox_config config = sandbox->config;
    int err = sandbox->damage ? learn_of_damaged(sandbox, &config) : 0;

    config_set_quarantine(&config, is_on);
    if (err || (err = hooks_configure(&postern.kernel, &config)))
        return err;
    sandbox->config = config;
    if (sandbox->damage) /* it has no state that could be stored */
        sandbox->config.flags &= ~CONFIG_UNSAVED;
    /* This fails only if that cgroup is gone, and its broker with it. */
    if (sandbox->broker_cgroup_id)
        (void)hooks_configure_broker(&postern.kernel, sandbox->broker_cgroup_id, &config);
    return 0;
}

int quarantine_review(struct sandbox *sandbox, struct client *client, struct error *error)
{
    bool is_on = quarantine_orders_covering(sandbox), was_on = sandbox->is_quarantined;

    if (is_on == was_on && is_on == !!(sandbox->config.flags & CONFIG_QUARANTINED))
        return 0;
    int err = tell_kernel(sandbox, is_on);

    if (err) {
        sandbox->is_quarantined = was_on && !is_on;
        return fail_errno(error, err, "%s cannot be %s quarantine", sandbox->spec.name,
                          is_on ? "put in" : "let out of");
    }
    sandbox->is_quarantined = is_on;
    if (is_on == was_on)
        return 0;
    if (!sandbox->damage)
        resolver_set_policy(sandbox, NULL, NULL);
    changes_record(client, sandbox, is_on ? "quarantine" : "release", NULL);
    return 1;
}

char *quarantine_cause(const struct sandbox *sandbox)
{
    json_object *order = sandbox->is_quarantined ? quarantine_orders_covering(sandbox) : NULL;
    AUTO_FREE char *words = order ? quarantine_order_words(order) : NULL;

    if (!words) /* the kernel could not be told of an undo */
        return sandbox->is_quarantined ? xstrdup("by an order that has ended") : NULL;
    bool is_in_doubt = sandbox->spec.lacks_labels && text_starts_with(words, "--label");

    return xasprintf("by `postern quarantine %s`%s", words,
                     is_in_doubt ? ", at least until its engine tells its labels" : "");
}

void quarantine_announce(const struct sandbox *sandbox)
{
    AUTO_FREE char *cause = quarantine_cause(sandbox);

    if (!cause)
        return;
    say("%s starts in quarantine, %s", sandbox->spec.name, cause);
    changes_record(NULL, sandbox, "quarantine", NULL);
}
