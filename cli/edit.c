/* update, allow, deny and revoke. */
#include "base/paths.h"
#include "cli/fleet_edit.h"
#include "cli/live.h"
#include "cli/naming.h"
#include "engines/find.h"
#include "policies/method_words.h"
#include "policies/sources.h"
#include "protocol/control.h"
#include "protocol/records.h"

enum {
    OPTION_KEEP = OPTION_OWN,
    OPTION_RESET,
    OPTION_FOR
};

/* clang-format off */
#define KEEP_OPTION {"keep", no_argument, NULL, OPTION_KEEP}
/* clang-format on */

#define IN_PLACE_OF_NAME                                                                           \
    "In place of NAME; it is checked for all before any is changed:\n" FLEET_HELP "\n"

struct edit {
    struct spec given;
    struct fleet fleet;
    json_object *request;
    bool keeps, resets, revokes, denies;
    const char *duration;
    char *(*describe)(void *edit, bool is_container, json_object *reply);
    bool is_container; /* the one that was checked last */
};

static void edit_free(struct edit *edit)
{
    spec_free(&edit->given);
    fleet_free(&edit->fleet);
    json_object_put(edit->request);
}

/* Version 0.1.0 did not note where an engine keeps a container. */
static void find_engine_dir(const struct spec *spec, json_object *request)
{
    AUTO_CONTAINER struct container container = CONTAINER_INIT;
    struct error ignored;

    if (spec->engine_dir || !spec->container_id || !container_id_at(spec->container_id) ||
        engine_find(spec->container_id, &container, &ignored))
        return;
    AUTO_FREE char *engine_dir = container_engine_dir(&container);

    json_set_text(request, "home", engine_dir);
}

static int check_one(void *context, const char *name, json_object *request)
{
    struct edit *edit = context;
    AUTO(live_free) struct live live = {0};
    struct error error;
    int err = live_fetch(name, &live, &error);

    if (err)
        return err == -ENXIO && edit->fleet.is_chosen ? STATUS_OK : cli_status(err, &error);
    if (live_can_write(&live, &edit->given.sources, &error))
        say("warning: %s: %s", name, error.text);
    edit->is_container = live.spec.kind && live.spec.kind->is_container;
    if (edit->is_container)
        find_engine_dir(&live.spec, request);
    else if (edit->fleet.is_chosen) /* it never restarts, so it keeps what it gets */
        json_set_flag(request, "keep", false);
    return STATUS_OK;
}

static int send_to_one(struct edit *edit, const char *name)
{
    AUTO_JSON json_object *reply = NULL;

    json_set_text(edit->request, "name", name);
    int status = check_one(edit, name, edit->request) ?: cli_call(edit->request, -1, &reply);
    AUTO_FREE char *what = edit->describe(edit, edit->is_container, reply);

    if (!status)
        fleet_edit_print(reply, what);
    return status;
}

/* A sandbox may have an entry from an earlier release that could not be added today. */
static int read_revoked(struct spec *given)
{
    AUTO_POLICY struct policy policy = {0};
    AUTO(policy_reader_free)
    struct policy_reader reader = {.max_entries = SIZE_MAX,
                                   .max_bytes = CONTROL_MESSAGE_MAX,
                                   .include_dir = PATH_POLICIES,
                                   .is_normal_form = true};

    ARRAY_EACH (source, &given->sources)
        policy_read_text(&reader, &policy, source->origin, source->text, strlen(source->text));
    say_lines("", reader.errors);
    policy_seal(&policy);
    given->policy = policy_format(&policy);
    return reader.errors ? STATUS_USAGE : STATUS_OK;
}

/* With a `!` in front, some entries mean something else than a denial. */
static int check_denials(const char *normal_form)
{
    AUTO_POLICY struct policy policy = {0};
    char text[RULE_TEXT_SIZE];

    policy_load(&policy, normal_form ?: "", &(struct error){""});
    for (size_t i = 0; i < policy.count; i++)
        if (rule_explain(&policy.rules[i]))
            return cli_usage("'%s' is %s; add that with `postern allow`",
                             rule_format(&policy.rules[i], text), rule_explain(&policy.rules[i]));
    return STATUS_OK;
}

/* `wanted` is NULL for a fleet. */
static int send_edit(struct edit *edit, const char *wanted)
{
    AUTO_FREE char *name = NULL;
    int status =
        edit->resets ? STATUS_OK : (edit->revokes ? read_revoked : cli_read_policy)(&edit->given);

    if (status || (edit->denies && (status = check_denials(edit->given.policy))))
        return status;
    json_set_flag(spec_write(&edit->given, SPEC_REQUEST, edit->request), "keep", edit->keeps);
    if (!wanted)
        return fleet_edit(&edit->fleet,
                          &(struct fleet_edit){edit->request, check_one, edit->describe, edit});
    return cli_find(wanted, &name) ?: send_to_one(edit, name);
}

static void read_options(struct edit *edit, int argc, char **argv, const struct option *options)
{
    for (int option; (option = cli_option(argc, argv, options, &edit->given.sources)) != -1;) {
        fleet_option(&edit->fleet, option);
        edit->keeps |= option == OPTION_KEEP;
        edit->resets |= option == OPTION_RESET;
        edit->duration = option == OPTION_FOR ? optarg : edit->duration;
    }
}

/* A container that its lasting edits keep from starting has no sandbox to name. */
static int reset(struct edit *edit, const char *wanted)
{
    AUTO(named_free) struct named found = {0};
    struct error error;
    int err = naming_find_live(wanted, &found, &error);

    if (!err && !found.sandbox && !record_exists(RECORD_KEPT, found.container_id))
        err = naming_not_confined(wanted, &found, &error);
    if (err)
        return cli_status(err, &error);
    if (found.sandbox)
        return send_to_one(edit, found.sandbox);
    json_set_text(edit->request, "container_id", found.container_id);
    int status = cli_call(edit->request, -1, NULL);

    if (!status)
        say("%s: its next start has its own policy", wanted);
    return status;
}

static char *describe_update(void *context, bool is_container, json_object *reply)
{
    const struct edit *edit = context;

    (void)is_container;
    if (edit->resets || edit->given.sources.count)
        return xstrdup(edit->resets ? "back to its own policy" : "policy replaced");
    return xstrdup(
        json_get_int(reply, "open_count", 0) == 0
            ? "policy replaced: all is refused"
            : "policy replaced: the host's defaults stay open, until `postern allow` adds "
              "each with a '!' in front");
}

static int run_update(int argc, char **argv)
{
    static const struct option options[] = {POLICY_OPTIONS,
                                            FLEET_OPTIONS,
                                            KEEP_OPTION,
                                            {"reset", no_argument, NULL, OPTION_RESET},
                                            {0}};
    AUTO(edit_free) struct edit edit = {.describe = describe_update};

    read_options(&edit, argc, argv, options);
    if (argc - optind != !edit.fleet.is_chosen)
        return cli_usage("name one sandbox, or give --all or --label; and give entries with "
                         "--allow or --policy");
    if (edit.resets && (edit.keeps || edit.given.sources.count > 0))
        return cli_usage("--reset takes no policy, and no --keep");
    edit.request = control_request(edit.resets ? "reset" : "update");
    return edit.resets && argv[optind] ? reset(&edit, argv[optind])
                                       : send_edit(&edit, argv[optind]);
}

/* `postern allow --all web example.com` would open the host "web" to every sandbox. */
static int check_no_name(const char *first)
{
    AUTO(named_free) struct named found = {0};
    AUTO_FREE char *exact = xasprintf(NAMING_SANDBOX "%s", first);

    if (naming_find_live(exact, &found, &(struct error){""}))
        return STATUS_OK;
    return cli_usage("'%s' is a sandbox, and --all and --label take no name; for the host, give a "
                     "port or write '%s.'",
                     first, first);
}

/* Whether the shell has parted a method from its URL, or a protocol from its port. */
static bool belong_together(const char *left, const char *right)
{
    AUTO_FREE char *both = xasprintf("%s %s", left, right);
    struct token first = {.text = both, .len = strlen(left)};
    struct token second = {.text = both + first.len + 1, .len = strlen(right)};

    return first.len > 0 &&
           (token_takes_protocol(&first, &second) || method_words_join(left, right));
}

/* One argument may hold several entries, and none of them may be left to allow. */
static char *as_denials(const char *text)
{
    char *denials = xstrdup("");
    struct tokens tokens;
    struct token token;

    for (tokens_start(&tokens, text, strlen(text)); tokens_next(&tokens, &token);) {
        AUTO_FREE char *denial =
            xasprintf("%s%s%.*s", token.follows_comma ? "," : " ", token.text[0] == '!' ? "" : "!",
                      (int)token.len, token.text);

        text_append(&denials, denial);
    }
    return denials;
}

static int send_entries(struct edit *edit, int argc, char **argv)
{
    const char *wanted = edit->fleet.is_chosen || optind == argc ? NULL : argv[optind++];

    if (optind == argc)
        return cli_usage("give a sandbox's name, --all or --label, and then entries");
    for (int i = optind; i < argc; i++) {
        AUTO_FREE char *text = xstrdup(argv[i]);

        while (i + 1 < argc && belong_together(argv[i], argv[i + 1])) {
            text_append(&text, " ");
            text_append(&text, argv[++i]);
        }
        AUTO_FREE char *denials = edit->denies ? as_denials(text) : NULL;

        sources_add_text(&edit->given.sources, "argument", denials ?: text);
    }
    return (wanted ? STATUS_OK : check_no_name(argv[optind])) ?: send_edit(edit, wanted);
}

/* How many of an edit's entries there are, and what they do. */
struct census {
    size_t count, denials, restrictions, totals;
};

static struct census count_entries(const struct edit *edit)
{
    AUTO_POLICY struct policy policy = {0};
    struct census census = {0};

    policy_load(&policy, edit->given.policy ?: "", &(struct error){""});
    for (; census.count < policy.count; census.count++) {
        census.denials += policy.rules[census.count].deny;
        census.restrictions += rule_restricts(&policy.rules[census.count]);
        census.totals +=
            policy.rules[census.count].is_total && !policy.rules[census.count].is_additional;
    }
    return census;
}

static char *describe_allow(void *context, bool is_container, json_object *reply)
{
    const struct edit *edit = context;
    struct census census = count_entries(edit);
    const char *lifetime =
        "for the container's life where that narrows, else until the sandbox ends";

    (void)reply;
    if (edit->duration)
        return xasprintf("added for %s", edit->duration);
    if (!is_container || (!edit->keeps && census.restrictions == 0))
        lifetime = "until the sandbox ends";
    else if (edit->keeps || (census.denials == census.count && census.totals == 0))
        lifetime = "for the container's life";
    else if (census.denials == census.count)
        lifetime =
            "for the container's life; but a lower total of its own policy is back after a restart";
    return xasprintf("added %s; no policy file was changed", lifetime);
}

static char *describe_revoke(void *edit, bool is_container, json_object *reply)
{
    (void)reply;
    if (is_container && count_entries(edit).denials > 0)
        return xstrdup("revoked; only a denial of its own policy is back after a restart");
    return xasprintf("revoked %s; no policy file was changed",
                     is_container ? "for the container's life" : "until the sandbox ends");
}

static int run_allow(int argc, char **argv)
{
    static const struct option options[] = {
        {"for", required_argument, NULL, OPTION_FOR}, FLEET_OPTIONS, KEEP_OPTION, {0}};
    AUTO(edit_free)
    struct edit edit = {.request = control_request("allow"),
                        .describe = describe_allow,
                        .denies = strcmp(cli_command->name, "deny") == 0};
    uint64_t seconds = 0;

    read_options(&edit, argc, argv, options);
    if (edit.duration && (parse_duration(edit.duration, &seconds) || seconds == 0))
        return cli_usage("--for '%s': give a time such as 90s, 10m or 1h30m", edit.duration);
    json_set_int(edit.request, "seconds", (int64_t)seconds);
    return send_entries(&edit, argc, argv);
}

static int run_revoke(int argc, char **argv)
{
    static const struct option options[] = {FLEET_OPTIONS, {0}};
    AUTO(edit_free)
    struct edit edit = {
        .request = control_request("revoke"), .describe = describe_revoke, .revokes = true};

    read_options(&edit, argc, argv, options);
    return send_entries(&edit, argc, argv);
}

const struct command command_update = {
    .name = "update",
    .summary = "Replace a sandbox's policy",
    .help =
        "Usage: postern update NAME [POLICY] [--keep]\n"
        "       postern update NAME --reset\n\n"
        "Replaces the policy, and any edits, in one step. Connections that lose their rule are\n"
        "aborted. With no policy, only the host's defaults stay open. When a container restarts,\n"
        "it gets only what both this policy and its own allow.\n\n" POLICY_HELP
        "  --keep           keep all of it when the container restarts\n"
        "  --reset          go back to the sandbox's own policy\n\n" IN_PLACE_OF_NAME "Example:\n"
        "  sudo postern update my-container --policy allowlist.txt\n",
    .run = run_update,
};

const struct command command_allow = {
    .name = "allow",
    .summary = "Add entries to a sandbox's policy",
    .help =
        "Usage: postern allow NAME ENTRIES... [--for DURATION] [--keep]\n\n"
        "Adds entries until the sandbox ends; denials, limits, +inspect and +proxy last for the\n"
        "container's life. No policy file is changed.\n\n"
        "  --for DURATION  only for that long, such as 90s, 10m or 1h30m\n"
        "  --keep          keep them when the container restarts\n\n" IN_PLACE_OF_NAME "Example:\n"
        "  sudo postern allow my-container docs.example.com:443 --for 10m\n",
    .run = run_allow,
};

const struct command command_deny = {
    .name = "deny",
    .summary = "Shut a sandbox out of hosts, whatever else allows them",
    .help = "Usage: postern deny NAME ENTRIES... [--for DURATION]\n\n"
            "Does what `postern allow NAME '!ENTRY'` does: adds denials for the container's life,\n"
            "and aborts the connections that they refuse. `postern revoke NAME '!ENTRY'` takes\n"
            "one back.\n\n"
            "  --for DURATION  only for that long, such as 90s, 10m or 1h30m\n\n" IN_PLACE_OF_NAME
            "Example:\n"
            "  sudo postern deny my-container paste.example.com\n",
    .run = run_allow,
};

const struct command command_revoke = {
    .name = "revoke",
    .summary = "Remove entries from a sandbox's policy",
    .help =
        "Usage: postern revoke NAME ENTRIES...\n\n"
        "Removes entries, for a container's life, and aborts the connections that they admitted.\n"
        "An entry without a port removes that target on every port.\n\n" IN_PLACE_OF_NAME
        "Example:\n"
        "  sudo postern revoke my-container docs.example.com\n",
    .run = run_revoke,
};
