#include "cli/refusals.h"

#include <inttypes.h>
#include <time.h>

#include "cli/naming.h"
#include "cli/table.h"
#include "engines/find.h"
#include "policies/standing.h"
#include "protocol/control.h"
#include "protocol/words.h"

#define SUMMARY_ROWS_MAX 20
#define RECENT_GROUPS_MAX 1024
#define APART_MAX 3 /* sandboxes or processes of one group that are each named */

void refusals_free(struct refusals *refusals)
{
    json_object_put(TAKE(refusals->recent));
    json_object_put(TAKE(refusals->live));
    in_force_free(&refusals->policies);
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

/* Returns the later of the two, with the counts and the processes of both. `other` may be NULL. */
static json_object *join(json_object *record, json_object *other)
{
    json_object *latest =
        other && strcmp(text_of(other, "time"), text_of(record, "time")) > 0 ? other : record;
    json_object *comms = json_get(other ?: record, "comms", json_type_object);

    json_set_int(latest, "count",
                 json_get_int(record, "count", 1) + json_get_int(other, "count", 0));
    json_object_object_foreach (json_get(record, "comms", json_type_object), comm, value)
        if (other && json_object_object_length(comms) <= APART_MAX)
            json_set_flag(comms, comm, true);
    json_set(latest, "comms", json_object_get(comms));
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

/* What has become of the sandbox or the refusal since: "ended", "allowed", "denied" or "". */
static const char *state_of(struct refusals *refusals, json_object *record)
{
    json_object *live = json_get(refusals->live, text_of(record, "sandbox"), json_type_object);
    struct log_event event;

    if (!live)
        return "ended";
    logfile_get_event(record, &event);
    bool is_quarantined = text_equals(json_get_text(live, "mode"), "quarantined");

    if (event.reason == REASON_QUARANTINED)
        return is_quarantined ? "" : "released";
    const struct policy *policy =
        in_force_get(&refusals->policies, json_get_id(live, "id"), json_get_id(live, "ruleset"));
    enum standing standing = policy ? standing_of(policy, &event) : STANDING_REFUSED;

    if (standing == STANDING_ALLOWED)
        return is_quarantined ? "allowed, but quarantined" : "allowed";
    return standing == STANDING_DENIED && json_get_text(record, "suggest") ? "denied" : "";
}

static void add_to_group(struct refusals *refusals, json_object *record)
{
    AUTO_FREE char *destination = words_for_destination(record);
    const char *state = refusals->live ? state_of(refusals, record) : "";

    /* One name has many addresses, and where they matter, the suggestions differ. */
    if (json_get_text(record, "name"))
        json_object_object_del(record, "address");
    AUTO_FREE char *host = words_for_destination(record);
    AUTO_FREE char *key = xasprintf(
        "%s\n%s\n%s\n%s\n%s\n%s\n %s", state, text_of(record, "verdict"), text_of(record, "reason"),
        text_of(record, "cause"), host, text_of(record, "suggest"), text_of(record, "sandbox"));

    json_set_text(record, "state", state);
    json_set(record, "comms", json_new());
    if (json_get_text(record, "comm"))
        json_set_flag(json_get(record, "comms", json_type_object), text_of(record, "comm"), true);
    refusals->count++;
    refusals->recent = refusals->recent ?: json_new();
    json_set_text(record, "destination", destination);
    json_set(refusals->recent, key,
             join(record, json_get(refusals->recent, key, json_type_object)));
    if (json_object_object_length(refusals->recent) == RECENT_GROUPS_MAX)
        flush_recent(refusals);
}

/* A few sandboxes keep a row each, with their own fix. More become one row. */
static void add_group(struct refusals *refusals, json_object *of_each)
{
    AUTO_JSON json_object *all = NULL;

    for (size_t i = 0; i < json_count(of_each); i++) {
        AUTO_JSON json_object *before = TAKE(all);

        if (json_count(of_each) <= APART_MAX)
            add_by_time(refusals, json_at(of_each, i));
        else
            all = join(json_at(of_each, i), before);
    }
    if (all) {
        json_set_int(all, "others", (int64_t)json_count(of_each) - 1);
        add_by_time(refusals, all);
    }
}

/* A key ends in a space and the sandbox, so the sandboxes of one group come together. */
static void finish_groups(struct refusals *refusals)
{
    AUTO_JSON json_object *of_each = json_new_array();
    AUTO_FREE char *key = NULL;

    if (refusals->recent)
        flush_recent(refusals);
    for (const char *line; (line = sorter_next(&refusals->by_group));) {
        AUTO_JSON json_object *record = record_in(line);
        size_t count = json_count(of_each);

        if (key && text_starts_with(line, key)) {
            json_object_array_put_idx(of_each, count - 1,
                                      join(record, json_at(of_each, count - 1)));
            continue;
        }
        if (key && strncmp(line, key, (size_t)(strrchr(key, ' ') + 1 - key)) != 0) {
            add_group(refusals, of_each);
            json_object_put(of_each);
            of_each = json_new_array();
        }
        json_push(of_each, TAKE(record));
        free(key);
        key = must(strndup(line, strcspn(line, "\t") + 1));
    }
    add_group(refusals, of_each);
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
    refusals->unwritten += (uint64_t)json_get_int(record, "unwritten", 0);
    if (json_get_text(record, "verdict") || json_get_text(record, "change") ||
        json_get_text(record, "method"))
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
    time_t when = logfile_seconds(json_get_text(record, "time"));
    struct tm parts;

    if (when)
        strftime(text, sizeof(text), "%m-%d %T", localtime_r(&when, &parts));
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
    const char *state = text_of(record, "state");
    bool is_of_many = !state[0] && json_get_int(record, "others", 0) > 0;

    if (state[0] && strcmp(state, "ended") != 0)
        table_add(table, COLOUR_NONE, "# now %s", state);
    else if (!entry || strchr(entry, '\''))
        table_add(table, COLOUR_NONE, "# %s", words_of_advice(record));
    else if (is_of_many)
        table_add(table, COLOUR_GREEN, "%s %s%s%s  # `postern top` can allow it for each of them",
                  command, quote, entry, quote);
    else if (wider)
        table_add(table, COLOUR_GREEN, "%s %s%s%s  # %s would cover it", command, quote, entry,
                  quote, wider);
    else
        table_add(table, COLOUR_GREEN, "%s %s%s%s", command, quote, entry, quote);
}

static void add_processes(struct table *table, json_object *record)
{
    AUTO_FREE char *text = NULL;
    int count = 0;

    json_object_object_foreach (json_get(record, "comms", json_type_object), comm, value) {
        text_append(&text, count++ ? "," : "");
        text_append(&text, count > APART_MAX ? "..." : comm);
    }
    table_add(table, COLOUR_NONE, "%s", text ?: "-");
}

static void add_details(struct table *table, json_object *record, const char *command)
{
    bool is_audit = strcmp(text_of(record, "verdict"), "audit") == 0;

    add_processes(table, record);
    table_add(table, COLOUR_NONE, "%s", text_of(record, "destination"));
    table_add(table, is_audit ? COLOUR_YELLOW : COLOUR_RED, "%s%s", text_of(record, "reason"),
              is_audit ? " (audit)" : "");
    table_add(table, COLOUR_NONE, "%" PRId64, json_get_int(record, "count", 0));
    add_fix(table, record, command);
}

void refusals_learn_live(struct refusals *refusals)
{
    AUTO_JSON json_object *live = NULL;
    struct error ignored;
    AUTO_JSON json_object *containers =
        control_list(&live, &ignored) || json_count(live) == 0 ? NULL : engine_list_all(NULL, live);

    refusals->live = json_new();
    for (size_t i = 0; i < json_count(live); i++) {
        json_object *sandbox = json_object_get(json_at(live, i));
        AUTO_FREE char *command = xasprintf(
            "postern allow %s%s", naming_is_taken(sandbox, containers) ? NAMING_SANDBOX : "",
            text_of(sandbox, "name"));

        json_set_text(json_set(refusals->live, text_of(sandbox, "name"), sandbox), "command",
                      command);
    }
}

void refusals_print_table(struct refusals *refusals, bool with_headings)
{
    struct table table;

    table_start(&table, (const char *const[]){"LAST", "SANDBOX", "PROCESS", "DESTINATION", "REASON",
                                              "COUNT", "FIX", NULL});
    table.hides_headings = !with_headings;
    for (const char *text; (text = refusals_next(refusals)); table_relieve(&table, stdout)) {
        AUTO_JSON json_object *record = json_parse(text, strlen(text));
        json_object *live = json_get(refusals->live, text_of(record, "sandbox"), json_type_object);
        long long others = json_get_int(record, "others", 0);

        refusals_add_time(&table, record);
        table_add(&table, COLOUR_NONE, others ? "%s and %lld more" : "%s",
                  text_of(record, "sandbox"), others);
        add_details(&table, record, json_get_text(live, "command") ?: "# add to its policy:");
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
