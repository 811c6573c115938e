#include "cli/cli.h"
#include "cli/live.h"
#include "protocol/control.h"

/* Sets `why` if it is not in force. Fails only where another try might succeed. */
static int apply(const struct live *live, struct error *why, struct error *error)
{
    AUTO_JSON json_object *request = control_request("reload");
    AUTO_SPEC struct spec fresh = {.name = xstrdup(live->spec.name),
                                   .cgroup_id = json_get_id(live->shown, "id")};
    AUTO_FREE char *errors = NULL;

    if (live_read_files(live, &fresh, &errors))
        return fail(why, 0, "%.*s", (int)strcspn(errors, "\n"), errors);
    if (!live_differs(live, &fresh))
        return 0;
    int err = control_call(spec_write(&fresh, SPEC_REQUEST, request), -1, NULL, error);

    return err && err != -ENXIO ? fail(why, err == -EINVAL ? 0 : err, "%s", error->text) : 0;
}

static int follow_one(const char *name, struct error *error)
{
    AUTO(live_free) struct live live = {0};
    AUTO_JSON json_object *request = control_request("followed");
    struct error why = {""};
    int err = live_fetch(name, &live, error);

    if (err)
        return err == -ENXIO ? 0 : err;
    err = apply(&live, &why, error);
    if (strcmp(why.text, json_get_text(live.shown, "policy_error") ?: "") == 0)
        return err;
    json_set_id(request, "cgroup_id", json_get_id(live.shown, "id"));
    json_set_text(request, "error", why.text[0] ? why.text : NULL);
    return control_call(request, -1, NULL, error) ?: err;
}

static int follow(int argc, char **argv)
{
    struct error error;
    int err = 0;

    if (cli_option(argc, argv, NULL, NULL) != -1 || optind == argc)
        return cli_usage("name the sandboxes");
    for (int i = optind; i < argc; i++)
        err = follow_one(argv[i], &error) ?: err;
    return err ? STATUS_FAILED : STATUS_OK;
}

const struct command command_follow = {
    .name = "follow",
    .help = "Usage: postern follow SANDBOX...\n\n"
            "Applies what has changed in pods' ConfigMaps. The daemon runs this itself.\n\n"
            "Example:\n"
            "  sudo postern follow team_agent_main\n",
    .run = follow,
};
