#include "recorder/traffic.h"

#include <sys/param.h>

#include "base/chain.h"
#include "base/file.h"
#include "protocol/logfile.h"
#include "protocol/timeline.h"
#include "recorder/forward.h"
#include "recorder/log_store.h"
#include "recorder/policies.h"

/* Of all the timelines of one run. Past it they are made coarser, until they fit. */
#define TIMELINES_BYTES_MAX (1U << 20)
#define COARSENESS_MAX (1 << 20)
#define FILE_BYTES_MAX (256U << 20)
#define HELD_BYTES_MAX (16U << 20)
#define RETRY_MS 1000

/* The last records of ended runs that the disk would not take, by their paths. */
static json_object *held;
static size_t held_bytes;

static int64_t time_of(uint64_t monotonic_ns)
{
    struct timespec now, day;

    clock_gettime(CLOCK_MONOTONIC, &now);
    clock_gettime(CLOCK_REALTIME, &day);
    int64_t ago_ns = now.tv_sec * (int64_t)NS_PER_S + now.tv_nsec - (int64_t)monotonic_ns;

    return day.tv_sec * (int64_t)NS_PER_S + day.tv_nsec - (monotonic_ns ? ago_ns : 0);
}

static void set_time(json_object *to, const char *key, uint64_t monotonic_ns)
{
    char text[LOGFILE_TIME_SIZE];
    int64_t ns = MAX(time_of(monotonic_ns), 0);

    json_set_text(
        to, key,
        logfile_time_of((struct timespec){ns / (int64_t)NS_PER_S, ns % (int64_t)NS_PER_S}, text));
}

static void add_row(json_object *list, const struct row *row)
{
    char address[ADDR_TEXT_SIZE], name[NAME_LEN_MAX + 1];

    if (!row->amounts.connections && !row->amounts.sent && !row->amounts.received)
        return;
    json_object *to = json_push(list, json_new());
    AUTO_FREE char *escaped = text_escape(name, strlen(name_unpack(&row->name, name)));

    json_set_text(to, "name", !row->protocol ? LOGFILE_REST : name[0] ? escaped : NULL);
    json_set_text(to, "address", row->protocol ? addr_format(&row->addr, address) : NULL);
    json_set_int(to, "port", row->port);
    json_set_text(to, "protocol", protocol_name(row->protocol) ?: "any");
    if (row->is_inbound)
        json_set_flag(to, "inbound", true);
    json_set_int(to, "connections", (int64_t)row->amounts.connections);
    json_set_int(to, "sent_bytes", (int64_t)row->amounts.sent);
    json_set_int(to, "received_bytes", (int64_t)row->amounts.received);
    set_time(to, "first", row->first_ns);
    set_time(to, "last", row->last_ns);
}

static json_object *read_rows(int file)
{
    json_object *list = json_new_array();
    struct row row;

    for (uint64_t latest_ns = 0; read(file, &row, sizeof(row)) == sizeof(row);) {
        if (!row.protocol) /* the rest began once the last row was made */
            row.first_ns = latest_ns;
        latest_ns = row.first_ns;
        add_row(list, &row);
    }
    return list;
}

/* The file is the only memory of them, so they outlast the recorder and the daemon. */
static json_object *timelines_in(const char *path)
{
    AUTO_JSON json_object *record = NULL;
    json_object *timelines = json_new();
    json_object *rows = json_read_file(path, FILE_BYTES_MAX, &record)
                            ? NULL
                            : json_get(record, "rows", json_type_array);

    for (size_t i = 0; i < json_count(rows); i++) {
        AUTO_FREE char *key = logfile_row_key(json_at(rows, i));
        const char *timeline = json_get_text(json_at(rows, i), "timeline");
        /* An earlier release kept none, so all that it counted was by the row's last use. */
        AUTO_FREE char *first =
            timeline ? NULL : timeline_add(NULL, logfile_row_mark(json_at(rows, i)), 0, 1);

        json_set_text(timelines, key, timeline ?: first);
    }
    return timelines;
}

static void add_timelines(json_object *rows, const char *path, int64_t now)
{
    AUTO_JSON json_object *before = timelines_in(path);
    size_t room = MIN(TIMELINES_BYTES_MAX, log_store_file_max() / 2), bytes = SIZE_MAX;

    for (int64_t coarseness = 1; bytes > room && coarseness <= COARSENESS_MAX; coarseness *= 2) {
        bytes = 0;
        for (size_t i = 0; i < json_count(rows); i++) {
            json_object *row = json_at(rows, i);
            AUTO_FREE char *key = logfile_row_key(row);
            AUTO_FREE char *timeline =
                timeline_add(json_get_text(before, key), logfile_row_mark(row), now, coarseness);

            json_set_text(row, "timeline", timeline);
            bytes += strlen(timeline);
        }
    }
}

static void forward_totals(const struct event_source *source, json_object *rows, bool is_final)
{
    AUTO_JSON json_object *record = eventlog_new_record(source);
    json_object *largest = json_at(rows, 0);

    for (size_t i = 0; i < json_count(rows); i++) {
        json_object *row = json_at(rows, i);

        for (size_t k = 0; k < TIMELINE_SUMS; k++)
            json_set_int(record, logfile_sums[k],
                         json_get_int(record, logfile_sums[k], 0) +
                             json_get_int(row, logfile_sums[k], 0));
        if (json_get_int(row, "sent_bytes", 0) > json_get_int(largest, "sent_bytes", 0))
            largest = row;
    }
    json_set(record, "largest", json_object_get(largest));
    json_set_flag(record, "final", is_final);
    forward(FORWARD_TRAFFIC, record);
}

/* The kernel has let go of an ended run's rows, so this is their only copy. */
static void hold(const char *name, const char *path, json_object *record)
{
    size_t bytes = strlen(json_line(record));

    if (held_bytes + bytes > HELD_BYTES_MAX) {
        say("%s: its traffic is lost: cannot write " PATH_TRAFFIC, name);
        return;
    }
    held = held ?: json_new();
    json_set_text(held, path, json_line(record));
    held_bytes += bytes;
}

static bool store(const struct event_source *source, json_object *rows, bool is_final)
{
    AUTO_JSON json_object *record = eventlog_new_record(source);
    AUTO_FREE char *all = xasprintf(LOGFILE_TRAFFIC "/%s@*.json", source->name);
    AUTO_FREE char *path = xasprintf(LOGFILE_TRAFFIC "/%s@%s-%08x.json", source->name,
                                     json_get_text(record, "run"), source->epoch);
    AUTO_FREE char *policy = source->policy ? policy_format(source->policy) : NULL;

    forward_totals(source, rows, is_final);
    add_timelines(rows, path, source->time.tv_sec);
    json_set(record, "rows", json_object_get(rows));
    if (policy && strlen(policy) < log_store_file_max() / 2)
        json_set_text(record, "policy", policy);
    /* A container that keeps restarting pushes out its own runs, and no neighbour's. */
    if (is_final)
        log_store_trim(all, log_store_file_max());
    bool is_stored = log_store_replace(path, json_line(record));

    if (!is_stored && is_final)
        hold(source->name, path, record);
    return is_stored;
}

bool traffic_store(const struct event_source *source, int file)
{
    AUTO_JSON json_object *rows = read_rows(file);

    return store(source, rows, false);
}

bool traffic_close(struct event_source *source, int file, uint64_t policy_serial, int policy)
{
    AUTO_JSON json_object *rows = read_rows(file);

    if (json_count(rows) == 0)
        return true;
    source->policy = policies_get(policy_serial, policy);
    return store(source, rows, true);
}

int traffic_flush(void)
{
    if (!held)
        return -1;
    json_object_object_foreach (held, path, text) {
        if (!log_store_replace(path, json_text(text)))
            return RETRY_MS;
        held_bytes -= strlen(json_text(text));
        json_object_object_del(held, path);
    }
    return -1;
}
