#include "cli/refusals.h"

#include <inttypes.h>
#include <time.h>

#include "cli/naming.h"
#include "cli/table.h"
#include "engines/find.h"
#include "protocol/control.h"
#include "protocol/words.h"

#define SUMMARY_ROWS_MAX 20
#define RECENT_GROUPS_MAX 1024

void refusals_free(struct refusals *refusals)
{
    json_object_put(TAKE(refusals->recent));
    sorter_free(&refusals->by_group);
    sorter_free(&refusals->by_time);
}

static const char *text_of(json_object *record, const char *key)
{
    const char *text = json_get_text(record, key);

    return text ? text : "";
}

/* A line of a sorter is its key, a tab and a record. Keys are escaped, and so hold no tab. */
static void add_by_time(struct refusals *refusals, json_object *record)
{
    AUTO_FREE char *time = text_escape(text_of(record, "time"), strlen(text_of(record, "time")));

    sorter_add(&refusals->by_time,
               xasprintf("%s %012zu\t%s", time, refusals->count++, json_line(record)));
}

static json_object *record_in(const char *line)
{
    const char *text = strchr(line, '\t') + 1;

    return must(json_parse(text, strlen(text)));
}

/* Returns the later of the two, with both their counts. `other` may be NULL. */
static json_object *join(json_object *record, json_object *other)
{
    json_object *latest =
        other && strcmp(text_of(other, "time"), text_of(record, "time")) > 0 ? other : record;

    json_set_int(latest, "count",
                 json_get_int(record, "count", 1) + json_get_int(other, "count", 0));
    return json_object_get(latest);
}

static void flush_recent(struct refusals *refusals)
{
    AUTO_JSON json_object *recent = TAKE(refusals->recent);

    json_object_object_foreach (recent, key, record) {
        AUTO_FREE char *plain = text_escape(key, strlen(key));

        sorter_add(&refusals->by_group, xasprintf("%s\t%s", plain, json_line(record)));
    }
}

static void add_to_group(struct refusals *refusals, json_object *record)
{
    AUTO_FREE char *destination = words_for_destination(record);
    AUTO_FREE char *key =
        xasprintf("%s\n%s\n%s\n%s\n%s\n%s", text_of(record, "sandbox"), text_of(record, "comm"),
                  text_of(record, "verdict"), text_of(record, "reason"), text_of(record, "cause"),
                  destination);

    refusals->count++;
    refusals->recent = refusals->recent ?: json_new();
    json_set_text(record, "destination", destination);
    json_set(refusals->recent, key,
             join(record, json_get(refusals->recent, key, json_type_object)));
    if (json_object_object_length(refusals->recent) == RECENT_GROUPS_MAX)
        flush_recent(refusals);
}

static void finish_groups(struct refusals *refusals)
{
    AUTO_JSON json_object *group = NULL;
    AUTO_FREE char *key = NULL;

    if (refusals->recent)
        flush_recent(refusals);
    for (const char *line; (line = sorter_next(&refusals->by_group));) {
        AUTO_JSON json_object *record = record_in(line);
        AUTO_JSON json_object *before = TAKE(group);
        bool is_same = key && text_starts_with(line, key);

        if (before && !is_same)
            add_by_time(refusals, before);
        group = join(record, is_same ? before : NULL);
        free(key);
        key = must(strndup(line, strcspn(line, "\t") + 1));
    }
    if (group)
        add_by_time(refusals, group);
    sorter_free(&refusals->by_group);
    refusals->groups = false;
}

void refusals_take(json_object *record, void *context)
{
    struct refusals *refusals = context;

    if ((refusals->since && strcmp(text_of(record, "time"), refusals->since) < 0) ||
        (refusals->run && strcmp(text_of(record, "run"), refusals->run) != 0))
        return;
    /* Whoever waits for a server of their own has some, and a run's summary is for
     * what went wrong. */
    if (refusals->run && strcmp(text_of(record, "reason"), reason_name(REASON_NO_LISTENER)) == 0)
        return;
    refusals->dropped += (uint64_t)json_get_int(record, "dropped", 0);
    if (json_get_text(record, "verdict") || json_get_text(record, "change"))
        (refusals->groups ? add_to_group : add_by_time)(refusals, record);
}

const char *refusals_next(struct refusals *refusals)
{
    if (refusals->groups)
        finish_groups(refusals);
    const char *line = sorter_next(&refusals->by_time);

    return line ? strchr(line, '\t') + 1 : NULL;
}

void refusals_add_time(struct table *table, json_object *record)
{
    char text[sizeof("01-01 00:00:00")] = "-";
    struct tm parts = {0};

    if (strptime(text_of(record, "time"), "%FT%T", &parts)) {
        time_t when = timegm(&parts);

        strftime(text, sizeof(text), "%m-%d %T", localtime_r(&when, &parts));
    }
    table_add(table, COLOUR_NONE, "%s", text);
}

/*
 * The cell can be pasted whole: advice is a comment, and an entry is one word to a shell, whatever
 * the recorder wrote.
 */
static void add_fix(struct table *table, json_object *record, const char *command)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_";
    const char *entry = json_get_text(record, "suggest");
    const char *wider = json_get_text(record, "suggest_wider");
    const char *quote = entry && entry[strspn(entry, plain)] ? "'" : "";

    if (!entry || strchr(entry, '\''))
        table_add(table, COLOUR_NONE, "# %s", words_of_advice(record));
    else if (wider)
        table_add(table, COLOUR_GREEN, "%s %s%s%s  # %s would cover it", command, quote, entry,
                  quote, wider);
    else
        table_add(table, COLOUR_GREEN, "%s %s%s%s", command, quote, entry, quote);
}

static void add_details(struct table *table, json_object *record, const char *command)
{
    const char *comm = json_get_text(record, "comm");
    bool is_audit = strcmp(text_of(record, "verdict"), "audit") == 0;

    table_add(table, COLOUR_NONE, "%s", comm ? comm : "-");
    table_add(table, COLOUR_NONE, "%s", text_of(record, "destination"));
    table_add(table, is_audit ? COLOUR_YELLOW : COLOUR_RED, "%s%s", text_of(record, "reason"),
              is_audit ? " (audit)" : "");
    table_add(table, COLOUR_NONE, "%" PRId64, json_get_int(record, "count", 0));
    add_fix(table, record, command);
}

/* For each live sandbox, what to call it so that no container of the same name is meant. */
static json_object *live_handles(void)
{
    AUTO_JSON json_object *live = NULL;
    struct error ignored;
    AUTO_JSON json_object *containers =
        control_list(&live, &ignored) || json_count(live) == 0 ? NULL : engine_list_all(NULL, live);
    json_object *handles = json_new();

    for (size_t i = 0; i < json_count(live); i++) {
        const char *name = text_of(json_at(live, i), "name");
        AUTO_FREE char *handle = xasprintf(
            "%s%s", naming_is_taken(json_at(live, i), containers) ? NAMING_SANDBOX : "", name);

        json_set_text(handles, name, handle);
    }
    return handles;
}

void refusals_print_table(struct refusals *refusals, bool with_headings)
{
    AUTO_JSON json_object *handles = live_handles();
    struct table table;

    table_start(&table, (const char *const[]){"LAST", "SANDBOX", "PROCESS", "DESTINATION", "REASON",
                                              "COUNT", "FIX", NULL});
    table.hides_headings = !with_headings;
    for (const char *text; (text = refusals_next(refusals)); table_relieve(&table, stdout)) {
        AUTO_JSON json_object *record = json_parse(text, strlen(text));
        const char *handle = json_get_text(handles, text_of(record, "sandbox"));
        AUTO_FREE char *command =
            handle ? xasprintf("postern allow %s", handle) : xstrdup("# add to its policy:");

        refusals_add_time(&table, record);
        table_add(&table, COLOUR_NONE, "%s", text_of(record, "sandbox"));
        add_details(&table, record, command);
    }
    table_finish(&table, stdout);
}

void refusals_print_summary(struct refusals *refusals, const char *name, const char *fix, FILE *out)
{
    size_t count = 0;
    bool any_denied = false, any_audited = false;
    struct table table;

    table_start(&table,
                (const char *const[]){"PROCESS", "DESTINATION", "REASON", "COUNT", "FIX", NULL});
    for (const char *text; (text = refusals_next(refusals));) {
        AUTO_JSON json_object *record = json_parse(text, strlen(text));

        any_denied |= strcmp(text_of(record, "verdict"), "deny") == 0;
        any_audited |= strcmp(text_of(record, "verdict"), "audit") == 0;
        if (count++ < SUMMARY_ROWS_MAX)
            add_details(&table, record, fix);
    }
    if (any_denied)
        fprintf(out, "postern: refused in %s:\n", name);
    else if (!any_audited)
        fprintf(out, "postern: failed in %s, though not by its policy:\n", name);
    else
        fprintf(out, "postern: would have refused these; `postern learn %s` prints a policy:\n",
                name);
    table_finish(&table, out);
    if (count > SUMMARY_ROWS_MAX)
        fprintf(out, "postern: and %zu more; see `postern log %s`\n", count - SUMMARY_ROWS_MAX,
                name);
}
