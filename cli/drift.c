#include "cli/drift.h"

#include "base/paths.h"
#include "cli/checkup.h"
#include "cli/live.h"

#define RESTART "run `systemctl restart postern`, or `postern daemon --replace`"

void drift_check_daemon(json_object *checks, json_object *config)
{
    json_object *stale = json_get(config, "needs_restart", json_type_array);

    if (json_get_text(config, "config_error"))
        checkup_add(checks, "daemon", CHECKUP_WARN, "mend it: until then, nothing can be attached",
                    "%s", json_get_text(config, "config_error"));
    for (size_t i = 0; i < json_count(stale); i++)
        checkup_add(checks, "daemon", CHECKUP_WARN, RESTART,
                    "`%s` has changed, and needs a restart", json_text(json_at(stale, i)));
}

static void check_policy(json_object *checks, const struct live *live)
{
    static const char reload[] = "run `postern reload --all`";
    const char *name = live->spec.name, *excess = json_get_text(live->shown, "out_of_bounds");
    const char *doubt = live->spec.warnings;
    AUTO_SPEC struct spec fresh = {0};
    AUTO_FREE char *errors = NULL;

    if (excess)
        checkup_add(checks, "policies", CHECKUP_WARN, reload, "%s: %s", name, excess);
    else if (json_get_flag(live->shown, "bounds_changed"))
        checkup_add(checks, "policies", CHECKUP_WARN, reload,
                    "%s does not have the present defaults, or the ceiling's denials", name);
    if (live_read_files(live, &fresh, &errors))
        checkup_add(checks, "policies", CHECKUP_WARN, "mend the file", "%s: %.*s", name,
                    (int)strcspn(errors, "\n"), errors);
    else if (strcmp(fresh.policy, live->spec.policy) != 0 ||
             (fresh.own_policy && strcmp(fresh.own_policy, live->spec.own_policy) != 0))
        checkup_add(checks, "policies", CHECKUP_WARN, reload, "the files of %s have changed", name);
    if (doubt)
        checkup_add(checks, "policies", CHECKUP_WARN, "mend that line", "%s: %.*s", name,
                    (int)strcspn(doubt, "\n"), doubt);
}

void drift_check_policies(json_object *checks, json_object *sandboxes)
{
    size_t before = json_count(checks), checked = 0;

    for (size_t i = 0; i < json_count(sandboxes); i++) {
        const char *name = json_get_text(json_at(sandboxes, i), "name");
        AUTO(live_free) struct live live = {0};
        struct error error;
        int err = live_fetch(name, &live, &error);

        if (err && err != -ENXIO)
            checkup_add(checks, "policies", CHECKUP_WARN, RESTART, "%s: %s", name, error.text);
        if (!err && live.spec.policy) {
            check_policy(checks, &live);
            checked++;
        }
    }
    if (checked > 0 && json_count(checks) == before)
        checkup_add(checks, "policies", CHECKUP_PASS, NULL,
                    "%zu in force as their files and the ceiling say", checked);
}
