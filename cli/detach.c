#include "cli/cli.h"
#include "cli/naming.h"
#include "protocol/control.h"
#include "protocol/records.h"

static int send_request(json_object *request)
{
    AUTO_JSON json_object *reply = NULL;
    int status = cli_call(request, -1, &reply);
    json_object *names = json_get(reply, "detached", json_type_array);

    for (size_t i = 0; i < json_count(names); i++)
        say("%s is no longer confined", json_object_get_string(json_at(names, i)));
    return status;
}

static int detach_named(const char *wanted, json_object *request)
{
    AUTO(named_free) struct named found = {0};
    struct error error;
    int err = naming_find_live(wanted, &found, &error);

    if (!err && !found.sandbox && !record_exists(RECORD_ATTACHED, found.container_id))
        err = naming_not_confined(wanted, &found, &error);
    if (err)
        return cli_status(err, &error);
    json_set_text(request, "name", found.sandbox);
    json_set_text(request, "container_id", found.container_id);
    int status = send_request(request);

    if (!status && !found.sandbox)
        say("%s will not be attached again when it starts", wanted);
    return status;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"all", no_argument, NULL, 'a'}, {0}};
    AUTO_JSON json_object *request = control_request("detach");
    bool all = false;

    while (cli_option(argc, argv, options, NULL) != -1)
        all = true;
    if (argc - optind != !all)
        return cli_usage("name one sandbox, or give --all");
    json_set_flag(request, "all", all);
    return all ? send_request(request) : detach_named(argv[optind], request);
}

const struct command command_detach = {
    .name = "detach",
    .summary = "End enforcement",
    .help =
        "Usage: postern detach NAME | --all\n\n"
        "Ends enforcement for one sandbox, or for all. What runs inside goes on, unconfined.\n\n"
        "Example:\n"
        "  sudo postern detach my-container\n",
    .run = run,
};
