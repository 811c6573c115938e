/* `postern traffic`: what was allowed. */
#include <sys/param.h>

#include "cli/fleet.h"
#include "cli/history.h"
#include "cli/sorter.h"
#include "cli/table.h"

#define BY_LABEL "label:"

enum {
    OPTION_SINCE = OPTION_OWN,
    OPTION_BY
};

/* What the rows are added up by. */
enum by {
    BY_DESTINATION, /* of each sandbox */
    BY_SANDBOX,
    BY_HOST,
    BY_KEY,
};

struct gathering {
    int64_t since; /* in seconds since 1970 */
    enum by by;
    char *key;            /* of the label */
    struct sorter by_key; /* each line is a key, a tab, and a row */
    struct fleet fleet;
};

static void gathering_free(struct gathering *gathering)
{
    free(gathering->key);
    sorter_free(&gathering->by_key);
    fleet_free(&gathering->fleet);
}

static const char *text_of(json_object *row, const char *key)
{
    return json_get_text(row, key) ?: "";
}

static void merge(json_object *into, json_object *row)
{
    for (size_t i = 0; i < TIMELINE_SUMS; i++)
        json_set_int(into, logfile_sums[i],
                     json_get_int(into, logfile_sums[i], 0) +
                         json_get_int(row, logfile_sums[i], 0));
    if (strcmp(text_of(row, "first"), text_of(into, "first")) < 0)
        json_set_text(into, "first", text_of(row, "first"));
}

/* Adds the fields that say what a row of the result is about, and returns its key. */
static char *put_subject(const struct gathering *gathering, json_object *run, json_object *row,
                         json_object *to)
{
    const char *host = json_get_text(row, "name") ? "name" : "address";
    json_object *labels = fleet_labels_of(&gathering->fleet, run);
    const char *value = gathering->key ? json_get_text(labels, gathering->key) : NULL;

    if (gathering->by == BY_KEY) {
        json_set(to, "label", value ? must(json_object_new_string(value)) : NULL);
        return xasprintf("%s%s", value ? "=" : "", value ?: "");
    }
    if (gathering->by == BY_HOST) {
        json_set_text(to, "host", text_of(row, host));
        json_set_text(to, host, text_of(row, host));
        return xstrdup(text_of(row, host));
    }
    json_set_text(to, "sandbox", text_of(run, "sandbox"));
    json_set_text(to, "image", json_get_text(run, "image"));
    if (labels)
        json_set(to, "labels", json_object_get(labels));
    if (gathering->by == BY_SANDBOX)
        return xstrdup(text_of(run, "sandbox"));
    AUTO_FREE char *destination = logfile_row_key(row);

    json_set_text(to, host, text_of(row, host));
    json_set_int(to, "port", json_get_int(row, "port", 0));
    json_set_text(to, "protocol", text_of(row, "protocol"));
    if (json_get_flag(row, "inbound"))
        json_set_flag(to, "inbound", true);
    return xasprintf("%s %s", text_of(run, "sandbox"), destination);
}

static void take_row(struct gathering *gathering, json_object *run, json_object *row)
{
    struct timeline_mark now = logfile_row_mark(row);
    struct timeline_mark before = timeline_before(json_get_text(row, "timeline"), gathering->since);

    if (now.time < gathering->since || memcmp(now.sums, before.sums, sizeof(now.sums)) == 0)
        return;
    AUTO_JSON json_object *whole = json_new();
    AUTO_FREE char *key = put_subject(gathering, run, row, whole);
    AUTO_FREE char *plain = text_escape(key, strlen(key));

    /* A stream's first bytes move to another row once it has shown its name. */
    for (size_t i = 0; i < TIMELINE_SUMS; i++)
        json_set_int(whole, logfile_sums[i], MAX(now.sums[i] - before.sums[i], 0));
    json_set_text(whole, "first", text_of(row, "first"));
    json_set_text(whole, "last", text_of(row, "last"));
    sorter_add(&gathering->by_key, xasprintf("%s\t%s", plain, json_line(whole)));
}

static void take_run(json_object *run, void *context)
{
    struct gathering *gathering = context;
    json_object *rows = json_get(run, "rows", json_type_array);

    if (fleet_has_record(&gathering->fleet, run))
        for (size_t i = 0; i < json_count(rows); i++)
            take_row(gathering, run, json_at(rows, i));
}

static json_object *row_in(const char *line)
{
    const char *text = strchr(line, '\t') + 1;

    return must(json_parse(text, strlen(text)));
}

/* The runs of one name add up, and the latest gives the image and the labels. */
static void add_up(struct sorter *by_key, struct sorter *by_upload)
{
    for (const char *line = sorter_next(by_key); line;) {
        AUTO_FREE char *key = must(strndup(line, strcspn(line, "\t") + 1));
        AUTO_JSON json_object *sum = row_in(line);

        while ((line = sorter_next(by_key)) && text_starts_with(line, key)) {
            AUTO_JSON json_object *row = row_in(line);

            if (strcmp(text_of(row, "last"), text_of(sum, "last")) >= 0) {
                json_object *later = row;

                row = sum;
                sum = later;
            }
            merge(sum, row);
        }
        sorter_add(by_upload,
                   xasprintf("%020llu\t%s", ~(unsigned long long)json_get_int(sum, "sent_bytes", 0),
                             json_line(sum)));
    }
}

/* As json_print() would print them all. */
static void print_json(struct sorter *rows)
{
    const char *before = "[\n";

    for (const char *line; (line = sorter_next(rows)); before = ",\n") {
        AUTO_JSON json_object *alone = json_new_array();

        json_push(alone, row_in(line));
        const char *text = json_pretty(alone);

        printf("%s%.*s", before, (int)strlen(text) - 4, text + 2);
    }
    puts(*before == '[' ? "[]" : "\n]");
}

static void add_destination(struct table *table, json_object *row)
{
    const char *host = json_get_text(row, "name") ?: text_of(row, "address");
    const char *protocol = text_of(row, "protocol");
    int port = (int)json_get_int(row, "port", 0);

    if (json_get_flag(row, "inbound"))
        table_add(table, COLOUR_NONE, "%s (inbound, to port %d)", host, port);
    else if (port)
        table_add(table, COLOUR_NONE, strchr(host, ':') ? "[%s]:%d/%s" : "%s:%d/%s", host, port,
                  protocol);
    else
        table_add(table, COLOUR_NONE, "%s%s", host, strcmp(protocol, "ping") == 0 ? " (ping)" : "");
}

static void add_sums(struct table *table, enum colour colour, json_object *row)
{
    char size[SIZE_TEXT_SIZE];

    table_add(table, colour, "%lld", (long long)json_get_int(row, "connections", 0));
    table_add(table, colour, "%s", table_size(json_get_int(row, "sent_bytes", 0), size));
    table_add(table, colour, "%s", table_size(json_get_int(row, "received_bytes", 0), size));
}

static void print_rows(struct sorter *rows, const struct gathering *gathering)
{
    static const char *const fields[] = {"sandbox", "sandbox", "host", "label"};
    const char *headings[] = {"SANDBOX",  "DESTINATION", "CONNECTIONS", "SENT",
                              "RECEIVED", "LAST",        NULL};
    bool is_summed = gathering->by != BY_DESTINATION;
    AUTO_JSON json_object *total = json_new();
    struct table table;

    if (is_summed)
        headings[1] = gathering->key ?: gathering->by == BY_HOST ? "HOST" : "SANDBOX";
    table_start(&table, headings + is_summed);
    for (const char *line; (line = sorter_next(rows)); table_relieve(&table, stdout)) {
        AUTO_JSON json_object *row = row_in(line);

        table_add(&table, COLOUR_NONE, "%s", json_get_text(row, fields[gathering->by]) ?: "(none)");
        if (!is_summed)
            add_destination(&table, row);
        add_sums(&table, COLOUR_NONE, row);
        table_add(&table, COLOUR_NONE, "%.19sZ", text_of(row, "last"));
        merge(total, row);
    }
    if (is_summed) {
        table_add(&table, COLOUR_BOLD, "TOTAL");
        add_sums(&table, COLOUR_BOLD, total);
        table_add(&table, COLOUR_NONE, "%s", "");
    }
    table_finish(&table, stdout);
}

static int read_by(struct gathering *gathering, const char *text)
{
    const char *key = text + (text_starts_with(text, BY_LABEL) ? strlen(BY_LABEL) : strlen(text));

    free(TAKE(gathering->key));
    if (strcmp(text, "sandbox") == 0 || strcmp(text, "host") == 0) {
        gathering->by = strcmp(text, "host") == 0 ? BY_HOST : BY_SANDBOX;
        return STATUS_OK;
    }
    if (!*key || strchr(key, '='))
        return cli_usage("--by takes sandbox, host, or a label's key as in label:team");
    gathering->by = BY_KEY;
    gathering->key = text_escape(key, strlen(key));
    return STATUS_OK;
}

static int run_traffic(int argc, char **argv)
{
    static const struct option options[] = {{"since", required_argument, NULL, OPTION_SINCE},
                                            {"by", required_argument, NULL, OPTION_BY},
                                            FLEET_OPTIONS,
                                            JSON_OPTION,
                                            {0}};
    AUTO(gathering_free) struct gathering gathering = {0};
    AUTO(sorter_free) struct sorter rows = {0};
    AUTO_FREE char *name = NULL;
    char since[LOGFILE_TIME_SIZE];
    uint64_t seconds = 0;
    bool as_json = false;

    for (int option; (option = cli_option(argc, argv, options, NULL)) != -1;) {
        if (option == OPTION_SINCE && parse_duration(optarg, &seconds))
            return cli_usage("'%s' is not a duration such as 90s, 10m or 1h", optarg);
        if (option == OPTION_SINCE)
            gathering.since = logfile_seconds(logfile_time(seconds, since));
        if (option == OPTION_BY && read_by(&gathering, optarg))
            return STATUS_USAGE;
        fleet_option(&gathering.fleet, option);
        as_json |= option == OPTION_JSON;
    }
    if (argc - optind > !gathering.fleet.is_chosen)
        return cli_usage("name one sandbox, or none");
    int err = history_sync(NULL) ?: optind < argc ? history_find(argv[optind], &name) : 0;

    if (err == -ENOENT)
        say("the log knows no sandbox '%s'; `postern traffic` shows them all", argv[optind]);
    if (err)
        return STATUS_FAILED;
    if (gathering.fleet.labels.count > 0 || gathering.key)
        (void)fleet_find(&gathering.fleet, &(struct error){""});
    bool is_whole = history_traffic(name, take_run, &gathering);

    add_up(&gathering.by_key, &rows);
    sorter_free(&gathering.by_key);
    if (as_json)
        print_json(&rows);
    else if (rows.lines.count + rows.runs.count > 0)
        print_rows(&rows, &gathering);
    else if (is_whole)
        say("no traffic is on record%s", gathering.since ? " for that time" : "");
    return STATUS_OK;
}

const struct command command_traffic = {
    .name = "traffic",
    .summary = "Show what was sent to each allowed host",
    .help = "Usage: postern traffic [OPTIONS] [NAME]\n\n"
            "Shows connections and bytes by destination, the largest upload first, for one\n"
            "sandbox or for all, ended ones too.\n\n"
            "  --since DURATION  only what was sent in the last 10m, 1h, 2d...; to the minute\n"
            "                    within the last hour, and to the hour before that\n"
            "  --by WHAT         totals by sandbox, host or label:KEY\n" FLEET_HELP
            "  --json            print JSON\n\n"
            "Example:\n"
            "  sudo postern traffic --since 1h --by sandbox\n",
    .run = run_traffic,
};
