#include "cli/cli.h"
#include "cli/table.h"
#include "policies/entry.h"
#include "protocol/control.h"

static void add_fact(struct table *table, enum colour colour, const char *label, const char *value)
{
    if (!value)
        return;
    table_add(table, COLOUR_BOLD, "%s", label);
    table_add(table, colour, "%s", value);
}

static const char *describe_override(json_object *sandbox)
{
    json_object *override = json_get(sandbox, "override", json_type_object);

    if (!override)
        return json_count(json_get(sandbox, "edits", json_type_array))
                   ? "by the edits below; `postern update NAME --reset` ends them"
                   : NULL;
    if (json_get_flag(override, "within_own"))
        return "by an earlier update, as far as its own policy allows; `postern update NAME "
               "--reset` ends that";
    return json_get_flag(override, "kept")
               ? "by an update that is kept through restarts; `postern update NAME --reset` ends "
                 "that"
               : "by an update; `postern update NAME --reset` ends that";
}

static void print_facts(json_object *sandbox)
{
    json_object *weak = json_get(sandbox, "weak_reasons", json_type_array);
    json_object *sources = json_get(sandbox, "sources", json_type_array);
    json_object *doubts = json_get(sandbox, "policy_warnings", json_type_array);
    json_object *secrets = json_get(sandbox, "secrets", json_type_array);
    struct table table = {.columns = 2};

    add_fact(&table, COLOUR_NONE, "Sandbox", json_get_text(sandbox, "name"));
    add_fact(&table, COLOUR_NONE, "Kind", json_get_text(sandbox, "kind"));
    add_fact(&table, COLOUR_YELLOW, "Not in force", json_get_text(sandbox, "policy_error"));
    add_fact(&table, COLOUR_NONE, "Container", json_get_text(sandbox, "container_id"));
    add_fact(&table, COLOUR_NONE, "Image", json_get_text(sandbox, "image"));
    add_fact(&table, COLOUR_NONE, "Cgroup", json_get_text(sandbox, "cgroup"));
    add_fact(&table, COLOUR_NONE, "Mode", json_get_text(sandbox, "mode"));
    add_fact(&table, COLOUR_RED, "In quarantine", json_get_text(sandbox, "quarantine"));
    for (size_t i = 0; i < json_count(sources); i++)
        add_fact(&table, COLOUR_NONE, "File", json_get_text(json_at(sources, i), "file"));
    add_fact(&table, COLOUR_YELLOW, "Overridden", describe_override(sandbox));
    for (size_t i = 0; i < json_count(doubts); i++)
        add_fact(&table, COLOUR_YELLOW, "Warning", json_text(json_at(doubts, i)));
    for (size_t i = 0; i < json_count(weak); i++)
        add_fact(&table, COLOUR_YELLOW, "Weak", json_text(json_at(weak, i)));
    for (size_t i = 0; i < json_count(secrets); i++)
        add_fact(&table, COLOUR_NONE,
                 json_get_flag(json_at(secrets, i), "removed") ? "Removed secret" : "Secret",
                 json_get_text(json_at(secrets, i), "name"));
    add_fact(&table, COLOUR_RED, "Damaged", json_get_text(sandbox, "damaged"));
    table_finish(&table, stdout);
}

static void start_section(struct table *table, const char *const *headings)
{
    putchar('\n');
    table_start(table, headings);
}

static void add_time_left(struct table *table, json_object *item)
{
    long long left = json_get_int(item, "expires_in", -1);

    if (left < 0)
        table_add(table, COLOUR_NONE, "with the %s",
                  json_get_flag(item, "kept") ? "container" : "sandbox");
    else if (left < 120)
        table_add(table, COLOUR_NONE, "in %llds", left);
    else
        table_add(table, COLOUR_NONE, "in %lldm", left / 60);
}

static void print_rules(const char *heading, json_object *rules)
{
    struct table table;

    start_section(&table, (const char *[]){heading, NULL});
    for (size_t i = 0; i < json_count(rules); i++) {
        const char *text = json_text(json_at(rules, i)) ?: "";
        struct entry entry;
        const char *meaning =
            text[0] != '!' || entry_parse(text, strlen(text), &entry, &(struct error){""})
                ? NULL
                : rule_explain(&entry.rule);

        table_add(&table, COLOUR_NONE, meaning ? "%s  # %s" : "%s", text, meaning);
    }
    if (json_count(rules) == 0)
        table_add(&table, COLOUR_NONE, "(none: all is refused)");
    table_finish(&table, stdout);
}

static void print_edits(json_object *edits)
{
    struct table table;

    if (json_count(edits) == 0)
        return;
    start_section(&table, (const char *[]){"EDIT", "ENTRY", "ENDS", NULL});
    for (size_t i = 0; i < json_count(edits); i++) {
        const char *verb = json_get_text(json_at(edits, i), "allow") ? "allow" : "revoke";

        table_add(&table, COLOUR_NONE, "%s", verb);
        table_add(&table, COLOUR_NONE, "%s", json_get_text(json_at(edits, i), verb));
        add_time_left(&table, json_at(edits, i));
    }
    table_finish(&table, stdout);
}

static void print_limits(json_object *limits)
{
    struct table table;

    if (json_count(limits) == 0)
        return;
    table_start(&table, (const char *const[]){"LIMIT", "BYTES USED", NULL});
    for (size_t i = 0; i < json_count(limits); i++) {
        json_object *limit = json_at(limits, i);
        long long used = json_get_int(limit, "used_bytes", 0);
        bool is_spent = used > json_get_int(limit, "limit_bytes", 0);

        table_add(&table, COLOUR_NONE, "%s", json_get_text(limit, "entry"));
        table_add(&table, is_spent ? COLOUR_RED : COLOUR_NONE, is_spent ? "all" : "%lld", used);
    }
    putchar('\n');
    table_finish(&table, stdout);
}

static void print_grants(json_object *grants)
{
    struct table table;

    if (json_count(grants) == 0)
        return;
    start_section(&table, (const char *[]){"GRANT", "ADDRESS", "ENDS", NULL});
    for (size_t i = 0; i < json_count(grants); i++) {
        table_add(&table, COLOUR_NONE, "%s", json_get_text(json_at(grants, i), "name"));
        table_add(&table, COLOUR_NONE, "%s", json_get_text(json_at(grants, i), "address"));
        add_time_left(&table, json_at(grants, i));
    }
    table_finish(&table, stdout);
}

static void add_counters(struct table *table, const char *group, json_object *counters)
{
    if (!counters)
        return;
    json_object_object_foreach (counters, key, value) {
        if (!json_object_is_type(value, json_type_int) || json_object_get_int64(value) == 0)
            continue;
        table_add(table, COLOUR_NONE, "%s%s", group, key);
        table_add(table, COLOUR_NONE, "%s", json_object_get_string(value));
    }
}

static void print_counters(json_object *counters)
{
    struct table table;

    start_section(&table, (const char *[]){"COUNTER", "VALUE", NULL});
    add_counters(&table, "refused: ", json_get(counters, "refused", json_type_object));
    add_counters(&table, "audited: ", json_get(counters, "audited", json_type_object));
    add_counters(&table, "", counters);
    table_finish(&table, stdout);
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {JSON_OPTION, {0}};
    AUTO_JSON json_object *request = control_request("show");
    AUTO_JSON json_object *sandbox = NULL;
    AUTO_FREE char *name = NULL;
    bool as_json = false;

    while (cli_option(argc, argv, options, NULL) != -1)
        as_json = true;
    if (argc - optind != 1)
        return cli_usage("name one sandbox");
    int status = cli_find(argv[optind], &name);

    json_set_text(request, "name", name);
    if (status || (status = cli_call(request, -1, &sandbox)))
        return status;
    if (as_json) {
        json_print(sandbox);
        return STATUS_OK;
    }
    print_facts(sandbox);
    json_object *override = json_get(sandbox, "override", json_type_object);

    print_rules("RULE", json_get(sandbox, "rules", json_type_array));
    if (override)
        print_rules("OWN RULE, OVERRIDDEN", json_get(override, "own_rules", json_type_array));
    if (json_get(sandbox, "plain", json_type_array))
        print_rules("PLAIN: ANY REQUEST AND ANY KEY PASSES",
                    json_get(sandbox, "plain", json_type_array));
    if (json_count(json_get(sandbox, "plain_beside_secrets", json_type_array)) > 0)
        print_rules("OF THOSE, ON A SECRET'S HOST: ONLY SSH AND OTHER PROTOCOLS THAN TLS AND HTTP",
                    json_get(sandbox, "plain_beside_secrets", json_type_array));
    print_edits(json_get(sandbox, "edits", json_type_array));
    print_limits(json_get(sandbox, "limits", json_type_array));
    print_grants(json_get(sandbox, "grants", json_type_array));
    print_counters(json_get(sandbox, "counters", json_type_object));
    return STATUS_OK;
}

const struct command command_show = {
    .name = "show",
    .summary = "Show a sandbox's rules, grants and counters",
    .help = "Usage: postern show NAME [--json]\n\n"
            "Shows a sandbox's rules, its edits, the addresses that DNS answers have opened, and\n"
            "the counters that are not zero.\n\n"
            "Example:\n"
            "  sudo postern show my-container\n",
    .run = run,
};
