#include "protocol/metrics.h"
#include "cli/cli.h"
#include "protocol/control.h"

static int print_metrics(json_object *reply)
{
    json_object *list = json_get(reply, "counters", json_type_array);
    uint64_t words[METRICS_WORDS];
    struct metrics metrics;

    for (size_t i = 0; i < COUNT(words); i++)
        words[i] = json_object_get_uint64(json_at(list, i));
    memcpy(&metrics, words, sizeof(metrics));
    AUTO_FREE char *text = metrics_format(&metrics);

    fputs(text, stdout);
    return STATUS_OK;
}

static int run_metrics(int argc, char **argv)
{
    AUTO_JSON json_object *request = control_request("metrics");
    AUTO_JSON json_object *reply = NULL;

    cli_option(argc, argv, NULL, NULL);
    if (optind < argc)
        return cli_usage("unexpected argument '%s'", argv[optind]);

    int status = cli_call(request, -1, &reply);

    return status ? status : print_metrics(reply);
}

const struct command command_metrics = {
    .name = "metrics",
    .summary = "Print counters for Prometheus",
    .help = "Usage: postern metrics\n\n"
            "Prints verdicts, DNS queries, cache and map use, and dropped events, in the text\n"
            "format of Prometheus. The key metrics-file keeps the same in a file.\n\n"
            "Example:\n"
            "  sudo postern metrics | grep postern_verdicts_total\n",
    .run = run_metrics,
};
