/* `postern quarantine`: the off switch. */
#include "cli/fleet.h"
#include "cli/naming.h"
#include "cli/table.h"
#include "engines/adapter.h"
#include "engines/find.h"
#include "protocol/control.h"
#include "protocol/records.h"

enum {
    OPTION_UNDO = OPTION_OWN
};

static int list_orders(bool as_json)
{
    AUTO_JSON json_object *request = control_request("quarantines");
    AUTO_JSON json_object *reply = NULL;
    int status = cli_call(request, -1, &reply);
    json_object *orders = json_get(reply, "orders", json_type_array);
    struct table table;

    if (status)
        return status;
    if (as_json) {
        json_print(orders);
    } else if (json_count(orders) == 0) {
        say("nothing is in quarantine");
    } else {
        table_start(&table, (const char *const[]){"IN QUARANTINE", NULL});
        for (size_t i = 0; i < json_count(orders); i++)
            table_add(&table, COLOUR_NONE, "%s", json_text(json_at(orders, i)));
        table_finish(&table, stdout);
    }
    return STATUS_OK;
}

/* Podman seldom has a socket, so its files are found through the sandboxes' directories. */
static json_object *inspect(const char *id, char **engine_dir)
{
    AUTO_CONTAINER struct container container = CONTAINER_INIT;
    AUTO_JSON json_object *live = NULL;
    struct error ignored;

    if (engine_find(id, &container, &ignored) == 0) {
        *engine_dir = container_engine_dir(&container);
        return json_object_get(container.inspected);
    }
    (void)control_list(&live, &ignored);
    for (size_t i = 0; i < json_count(live); i++) {
        const char *home = json_get_text(json_at(live, i), "home");
        AUTO_FREE char *store = home ? adapter_store_of(home) : NULL;
        AUTO_FREE char *own = store ? xasprintf("%s%s", store, id) : NULL;

        if (own && access(own, F_OK) == 0) {
            *engine_dir = TAKE(own);
            return adapter_podman.inspect_by_command(store, "container", id);
        }
    }
    return NULL;
}

/* The default runtime of a plain `setup` is none of these: it passes some containers on. */
static bool confines_all(const char *runtime)
{
    return text_equals(runtime, "postern") || text_equals(runtime, "postern-runc") ||
           text_equals(runtime, "postern-gvisor");
}

static bool will_be_confined(json_object *inspected, const char *engine_dir)
{
    AUTO_FREE char *mark = engine_dir ? xasprintf(STORED_CONFINED_MARK, engine_dir) : NULL;
    const char *runtime =
        json_get_text(inspected, "OCIRuntime")
            ?: json_get_text(json_get(inspected, "HostConfig", json_type_object), "Runtime");

    return (mark && access(mark, F_OK) == 0) || (runtime && confines_all(basename(runtime)));
}

/* Docker also says "Running" of a container that waits for its restart. */
static int64_t pid_of(json_object *inspected)
{
    return json_get_int(json_get(inspected, "State", json_type_object), "Pid", 0);
}

/*
 * Whether it runs with no sandbox. The workload chooses when it ends and starts again, so only one
 * that has the same process before and after a look at the sandboxes is known to.
 */
static bool runs_bare(const char *id, json_object *inspected)
{
    AUTO_JSON json_object *live = NULL;
    AUTO_FREE char *engine_dir = NULL;

    if (pid_of(inspected) == 0)
        return false;
    (void)control_list(&live, &(struct error){""});
    for (size_t i = 0; i < json_count(live); i++)
        if (text_equals(json_get_text(json_at(live, i), "container_id"), id))
            return false;
    AUTO_JSON json_object *after = inspect(id, &engine_dir);

    return !after || pid_of(after) == pid_of(inspected);
}

/* A container that is between two starts has no sandbox, and must not slip through for that. */
static int aim_at_stopped(const char *wanted, const char *id, json_object *request)
{
    AUTO_FREE char *engine_dir = NULL;
    AUTO_JSON json_object *inspected = inspect(id, &engine_dir);
    /* One that is attached reaches nothing from its restart until it has its sandbox again. */
    bool is_attached = record_exists(RECORD_ATTACHED, id);

    if (!is_attached && !inspected) {
        say("the container '%s' has no sandbox, and its engine does not say whether it runs, so "
            "nothing was changed",
            wanted);
        return STATUS_FAILED;
    }
    if (!is_attached && (!will_be_confined(inspected, engine_dir) || runs_bare(id, inspected))) {
        say("the container '%s' is not confined, or has yet to run, so nothing was changed; while "
            "it runs, `postern attach %s` shuts it off",
            wanted, wanted);
        return STATUS_FAILED;
    }
    json_set_text(request, "home", engine_dir);
    return STATUS_OK;
}

static int order_one(const char *wanted, bool undoes, json_object *request, json_object **reply)
{
    AUTO(named_free) struct named found = {0};
    struct error error;
    int err = naming_find_live(wanted, &found, &error);

    if (!err && !undoes && !found.sandbox && found.is_shadowed)
        err = naming_not_confined(wanted, &found, &error);
    if (err && !(err == -ENXIO && undoes))
        return cli_status(err, &error);
    json_set_text(request, "typed", container_plain_name(wanted));
    json_set_text(request, "container_id", found.container_id);
    if (found.sandbox) {
        json_set_text(request, "name", found.sandbox);
        err = control_call(request, -1, reply, &error);
        cli_warn(*reply);
        if (err != -ENXIO || !found.container_id)
            return cli_status(err, &error);
        /* Its container has ended since the look. */
        json_object_put(TAKE(*reply));
        json_object_object_del(request, "name");
    }
    return (undoes ? STATUS_OK : aim_at_stopped(wanted, found.container_id, request))
               ?: cli_call(request, -1, reply);
}

static int order_fleet(struct fleet *fleet, json_object *request, json_object **reply)
{
    AUTO_JSON json_object *keys = json_new();

    ARRAY_EACH (label, &fleet->labels) {
        if (json_get_text(keys, label->key) &&
            !json_is_text(json_object_object_get(keys, label->key), label->value))
            return cli_usage("no sandbox has two values for the label '%s'; give one at a time",
                             label->key);
        json_set_text(keys, label->key, label->value);
    }
    /* One whose labels the daemon does not know would be taken in. */
    if (fleet->labels.count > 0)
        fleet_learn_labels();
    spec_write(&(struct spec){.labels = fleet->labels}, SPEC_LABELS, request);
    json_set_flag(request, "is_fleet", true);
    return cli_call(request, -1, reply);
}

static void report_order(json_object *request, json_object *reply)
{
    json_object *changed = json_get(reply, "changed", json_type_array);
    long long aborted = json_get_int(reply, "aborted", 0);

    for (size_t i = 0; i < json_count(changed); i++)
        say("%s: in quarantine", json_text(json_at(changed, i)));
    if (aborted > 0)
        say("aborted %lld connection%s", aborted, aborted == 1 ? "" : "s");
    if (json_get_flag(request, "is_fleet"))
        say("%ssuch sandboxes start in quarantine from now on, until --undo",
            json_count(changed) ? "" : "none was put in quarantine now; ");
    else if (json_count(changed) == 0 && !json_get_text(request, "name"))
        say("%s has no sandbox now, so nothing was cut off; its next one starts in quarantine",
            json_get_text(request, "typed"));
    else if (json_count(changed) == 0)
        say("%s was in quarantine already", json_get_text(request, "name"));
}

static int report_undo(json_object *request, json_object *reply)
{
    json_object *changed = json_get(reply, "changed", json_type_array);
    json_object *held = json_get(reply, "quarantined", json_type_object);
    const char *name = json_get_text(request, "name");

    for (size_t i = 0; i < json_count(changed); i++)
        say("%s: out of quarantine; its policy holds again", json_text(json_at(changed, i)));
    if (json_count(changed) == 0 && !name)
        say("that quarantine has ended");
    json_object_object_foreach (held, other, cause)
        if (json_get_flag(request, "is_fleet") || text_equals(other, name))
            say("%s stays in quarantine, %s", other, json_text(cause));
    return name && json_get_text(held, name) ? STATUS_FAILED : STATUS_OK;
}

static int run_quarantine(int argc, char **argv)
{
    static const struct option options[] = {
        {"undo", no_argument, NULL, OPTION_UNDO}, FLEET_OPTIONS, JSON_OPTION, {0}};
    AUTO(fleet_free) struct fleet fleet = {0};
    AUTO_JSON json_object *request = control_request("quarantine");
    AUTO_JSON json_object *reply = NULL;
    bool undoes = false, as_json = false, is_all = false;
    struct error error;

    for (int option; (option = cli_option(argc, argv, options, NULL)) != -1;) {
        fleet_option(&fleet, option);
        undoes |= option == OPTION_UNDO;
        as_json |= option == OPTION_JSON;
        is_all |= option == OPTION_ALL;
    }
    if (optind == argc && !fleet.is_chosen && !undoes)
        return list_orders(as_json);
    if (argc - optind != !fleet.is_chosen || (is_all && fleet.labels.count > 0) || as_json)
        return cli_usage("name one sandbox, or give --all or --label; --json is for the list");
    json_set_flag(request, "undo", undoes);
    int status = cli_status(geteuid() == 0 ? control_start_daemon(&error) : 0, &error)
                     ?: fleet.is_chosen ? order_fleet(&fleet, request, &reply)
                                        : order_one(argv[optind], undoes, request, &reply);

    if (status)
        return status;
    if (undoes)
        return report_undo(request, reply);
    report_order(request, reply);
    return STATUS_OK;
}

const struct command command_quarantine = {
    .name = "quarantine",
    .summary = "Cut sandboxes off from everything, or undo that",
    .help = "Usage: postern quarantine NAME | --label KEY=VALUE | --all  [--undo]\n"
            "       postern quarantine [--json]\n\n"
            "Refuses everything but a sandbox's own loopback, the host's defaults and DNS too,\n"
            "and aborts its connections. It lasts through restarts, and no edit lifts it. With\n"
            "--label or --all it also takes in sandboxes that start later. With no argument,\n"
            "lists the quarantines that stand.\n\n" FLEET_HELP
            "  --undo            end the quarantine that the same arguments began\n\n"
            "Example:\n"
            "  sudo postern quarantine --label team=search\n",
    .run = run_quarantine,
};
