#include "assess/assess.h"
#include "cli/cli.h"
#include "cli/table.h"

enum {
    OPTION_MARKDOWN = OPTION_OWN
};

static json_object *controls_of(json_object *report)
{
    return json_get(report, "controls", json_type_array);
}

static bool has_result(json_object *control, const char *result)
{
    return strcmp(json_get_text(control, "result"), result) == 0;
}

static size_t count_results(json_object *report, const char *result)
{
    size_t count = 0;

    for (size_t i = 0; i < json_count(controls_of(report)); i++)
        count += has_result(json_at(controls_of(report), i), result);
    return count;
}

static void print_text(json_object *report)
{
    struct table table;

    printf("%s (%.12s): %zu pass, %zu fail, %zu not checked\n", json_get_text(report, "container"),
           json_get_text(report, "id"), count_results(report, "pass"),
           count_results(report, "fail"), count_results(report, "not checked"));
    table_start(&table, (const char *[]){"CONTROL", "RESULT", "EVIDENCE", NULL});
    for (size_t i = 0; i < json_count(controls_of(report)); i++) {
        json_object *control = json_at(controls_of(report), i);
        bool fails = has_result(control, "fail");
        enum colour otherwise = has_result(control, "pass") ? COLOUR_GREEN : COLOUR_YELLOW;

        table_add(&table, COLOUR_NONE, "%s", json_get_text(control, "control"));
        table_add(&table, fails ? COLOUR_RED : otherwise, "%s", json_get_text(control, "result"));
        table_add(&table, COLOUR_NONE, "%s", json_get_text(control, "evidence"));
        if (!fails)
            continue;
        table_add(&table, COLOUR_NONE, "%s", "");
        table_add(&table, COLOUR_NONE, "%s", "");
        table_add(&table, COLOUR_BOLD, "fix: %s", json_get_text(control, "fix"));
    }
    table_finish(&table, stdout);
}

static void print_markdown(json_object *reports)
{
    json_object *rows = controls_of(json_at(reports, 0));

    fputs("| Control |", stdout);
    for (size_t i = 0; i < json_count(reports); i++)
        printf(" %s |", json_get_text(json_at(reports, i), "container"));
    fputs("\n| --- |", stdout);
    for (size_t i = 0; i < json_count(reports); i++)
        fputs(" --- |", stdout);
    for (size_t row = 0; row < json_count(rows); row++) {
        printf("\n| %s |", json_get_text(json_at(rows, row), "control"));
        for (size_t i = 0; i < json_count(reports); i++)
            printf(" %s |",
                   json_get_text(json_at(controls_of(json_at(reports, i)), row), "result"));
    }
    putchar('\n');
}

static void print_reports(json_object *reports, int format)
{
    if (format == OPTION_JSON)
        json_print(reports);
    else if (format == OPTION_MARKDOWN && json_count(reports) > 0)
        print_markdown(reports);
    for (size_t i = 0; !format && i < json_count(reports); i++) {
        if (i > 0)
            putchar('\n');
        print_text(json_at(reports, i));
    }
}

static int assess(int argc, char **argv)
{
    static const struct option options[] = {
        JSON_OPTION, {"markdown", no_argument, NULL, OPTION_MARKDOWN}, {0}};
    AUTO_JSON json_object *reports = json_new_array();
    int format = 0, status = STATUS_OK;

    for (int option; (option = cli_option(argc, argv, options, NULL)) != -1; format = option)
        if (format && format != option)
            return cli_usage("choose one of --json and --markdown");
    if (optind == argc)
        return cli_usage("name a container");
    if (geteuid() != 0) {
        say("only root can look into a container; use sudo");
        return STATUS_FAILED;
    }
    for (int i = optind; i < argc; i++) {
        struct error error;
        json_object *report = assess_container(argv[i], &error);

        if (report)
            json_push(reports, report);
        else
            say("%s", error.text);
        if (!report || count_results(report, "fail") > 0)
            status = STATUS_FAILED;
    }
    print_reports(reports, format);
    return status;
}

const struct command command_assess = {
    .name = "assess",
    .summary = "Check how well running containers are contained",
    .help = "Usage: postern assess [--json | --markdown] CONTAINER...\n\n"
            "Reports each control as pass, fail or not checked, with its evidence and its fix,\n"
            "and tries egress towards a listener on this host. It runs nothing from the image,\n"
            "and works on containers that Postern does not confine. Exits 1 if a control fails.\n\n"
            "  --json      an array, with an object for each container\n"
            "  --markdown  a matrix of controls against containers\n\n"
            "Example:\n"
            "  sudo postern assess --markdown agent-1 agent-2\n",
    .run = assess,
};
