#include "recorder/eventlog.h"

#include <fcntl.h>

#include "policies/index.h"
#include "policies/suggest.h"
#include "recorder/forward.h"
#include "recorder/log_store.h"

#define FACTS_REMEMBERED 8192
#define HELD_CHANGES_MAX 256
#define RETRY_MS 1000

/* Something that the file of a run holds already. */
struct logged {
    uint64_t sandbox, hash;
};

static struct {
    uint64_t seed;
    struct logged facts[FACTS_REMEMBERED];
    int held_file;
    json_object *held_changes; /* that could not be written yet, oldest first */
} state;

static json_object *new_record(const struct event_source *source)
{
    json_object *record = json_new();
    char time[LOGFILE_TIME_SIZE];
    char run[LOGFILE_RUN_SIZE];

    json_set_int(record, "format", LOGFILE_FORMAT);
    json_set_text(record, "time", logfile_time_of(source->time, time));
    json_set_text(record, "sandbox", source->name);
    json_set_text(record, "container_id", json_get_text(source->about, "container_id"));
    json_set_text(record, "run", logfile_run(source->id, run));
    return record;
}

static char *path_of_run(const struct event_source *source)
{
    return xasprintf(LOGFILE_RUNS "/%s" LOGFILE_CURRENT, source->name);
}

/* What a run's own file leaves out, since `learn` has no use for it. */
static json_object *with_labels(const struct event_source *source, json_object *record)
{
    json_object *labels = json_get(source->about, "labels", json_type_object);

    json_set_text(record, "image", json_get_text(source->about, "image"));
    if (labels)
        json_set(record, "labels", json_object_get(labels));
    return record;
}

json_object *eventlog_new_record(const struct event_source *source)
{
    return with_labels(source, new_record(source));
}

static bool add_to_events(const struct event_source *source, json_object *record)
{
    return log_store_roll(LOGFILE_EVENTS, source->name, with_labels(source, record));
}

/* A job needs its first host as much as its last, so a full file takes no more, and says so. */
static bool add_to_run(const struct event_source *source, json_object *record)
{
    AUTO_FREE char *path = path_of_run(source);

    if (log_store_size(path) >= log_store_file_max())
        return true;
    if (!log_store_append(path, record))
        return false;
    if (log_store_size(path) >= log_store_file_max()) {
        AUTO_JSON json_object *note = new_record(source);

        json_set_flag(note, "full", true);
        log_store_append(path, note);
    }
    return true;
}

static bool has_begun(const char *path, const char *run)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    char start[1024] = "";

    if (fd < 0 || read(fd, start, sizeof(start) - 1) < 0)
        return false;

    AUTO_JSON json_object *first = json_parse(start, strcspn(start, "\n"));
    const char *its_run = json_get_text(first, "run");

    return its_run && strcmp(its_run, run) == 0;
}

bool eventlog_begin(const struct event_source *source, bool is_audit)
{
    AUTO_FREE char *path = path_of_run(source);
    AUTO_JSON json_object *record = new_record(source);

    if (has_begun(path, json_get_text(record, "run"))) /* it was detached, and is back */
        return true;
    log_store_discard(path);
    for (size_t i = 0; i < FACTS_REMEMBERED; i++) /* the cgroup may have had another name */
        if (state.facts[i].sandbox == source->id)
            state.facts[i] = (struct logged){0};
    json_set_text(record, "start", is_audit ? "audit" : "enforce");
    return log_store_append(path, record);
}

/* A collision in the table costs a repeated line; only one in all 64 bits would lose a line. */
static struct logged fact_of(const struct event_source *source, const struct log_event *event)
{
    uint8_t kind[] = {event->verdict, event->reason,    event->protocol,
                      event->guard,   event->is_lookup, event->is_opening};

    state.seed = state.seed ?: random_u64();
    uint64_t hash = index_hash(state.seed, &source->id, sizeof(source->id));

    hash = index_hash(hash, kind, sizeof(kind));
    hash = index_hash(hash, &event->port, sizeof(event->port));
    hash = index_hash(hash, &event->addr, sizeof(event->addr));
    hash = index_hash(hash, event->name, strlen(event->name));
    hash = index_hash(hash, event->method, strlen(event->method));
    hash = index_hash(hash, event->path, strlen(event->path));
    return (struct logged){source->id, hash};
}

static void add_suggestions(json_object *record, const struct policy *policy,
                            const struct log_event *event)
{
    char text[RULE_TEXT_SIZE];
    struct entry entry;

    if (!policy || !suggest_for_refusal(policy, event, &entry))
        return;
    json_set_text(record, "suggest", rule_format(&entry.rule, text));
    if ((event->reason == REASON_NAME_NOT_LISTED || event->reason == REASON_SERVER_NAME) &&
        suggest_subtree(policy, event->name, &entry))
        json_set_text(record, "suggest_wider", rule_format(&entry.rule, text));
}

bool eventlog_record(const struct event_source *source, struct log_event event, json_object **shown)
{
    if (event.reason == REASON_NO_LISTENER)
        event.verdict = EVENT_FAIL;
    struct logged fact = fact_of(source, &event),
                  *slot = &state.facts[fact.hash % FACTS_REMEMBERED];
    bool is_new = slot->hash != fact.hash && event.verdict != EVENT_FAIL;

    if (event.verdict == EVENT_USE && !is_new)
        return true;

    AUTO_JSON json_object *record = new_record(source);

    logfile_put_event(record, &event);
    if (event.verdict != EVENT_USE)
        add_suggestions(record, source->policy, &event);
    bool is_written = !is_new || add_to_run(source, record);

    if (is_new && is_written)
        *slot = fact;
    if (event.verdict == EVENT_USE)
        return is_written;
    is_written &= add_to_events(source, record);
    forward(FORWARD_EVENT, record);
    *shown = TAKE(record);
    return is_written;
}

bool eventlog_dropped(const struct event_source *source, struct drops drops, bool of_requests)
{
    AUTO_JSON json_object *record = new_record(source);

    json_set_int(record, "dropped", (int64_t)drops.count);
    if (drops.unwritten)
        json_set_int(record, "unwritten", (int64_t)drops.unwritten);
    if (of_requests ? !log_store_roll(LOGFILE_REQUESTS, source->name, with_labels(source, record))
                    : !add_to_run(source, record) || !add_to_events(source, record))
        return false;
    forward(of_requests ? FORWARD_REQUEST : FORWARD_EVENT, record);
    return true;
}

void eventlog_take_held(int file)
{
    char first = '\0';

    state.held_file = file;
    if (pread(file, &first, 1, 0) != 1 || !first)
        return;
    AUTO_FREE char *text = xcalloc(RECORDER_HELD_BYTES + 1, 1);

    if (pread(file, text, RECORDER_HELD_BYTES, 0) > 0)
        state.held_changes = json_parse(text, strlen(text));
}

/* So that they outlive this process, which may be killed, or end to have its directories mended. */
static void leave_held(void)
{
    const char *text = json_count(state.held_changes) ? json_line(state.held_changes) : "";

    if (pwrite(state.held_file, text, strlen(text) + 1, 0) < 0)
        say("the changes that are not on record yet will be lost if the recorder ends");
}

int eventlog_flush(void)
{
    for (json_object *oldest; (oldest = json_at(state.held_changes, 0));) {
        if (!log_store_roll(LOGFILE_CHANGES, json_get_text(oldest, "sandbox"), oldest))
            return RETRY_MS;
        json_object_array_del_idx(state.held_changes, 0, 1);
        leave_held();
    }
    return -1;
}

static void put_difference(json_object *record, json_object *difference)
{
    static const char *const keys[][2] = {{"removed", "removed_count"}, {"added", "added_count"}};

    for (size_t i = 0; i < COUNT(keys); i++) {
        json_object *entries = json_get(difference, keys[i][0], json_type_array);

        json_set(record, keys[i][0], json_object_get(entries) ?: json_new_array());
        json_set_int(record, keys[i][1], json_get_int(difference, keys[i][1], 0));
    }
}

bool eventlog_change(const struct event_source *source, json_object *change)
{
    AUTO_JSON json_object *record = new_record(source);
    bool has_room = json_count(state.held_changes) < HELD_CHANGES_MAX;

    json_object_object_foreach (change, key, value) {
        if (strcmp(key, "difference") == 0)
            put_difference(record, value);
        else
            json_set(record, key, json_object_get(value));
    }
    with_labels(source, record);
    state.held_changes = state.held_changes ?: json_new_array();
    if (has_room)
        json_push(state.held_changes, json_object_get(record));
    else
        say("%s: a %s is not on record: the log cannot be written", source->name,
            json_get_text(record, "change"));
    if (eventlog_flush() >= 0)
        leave_held();
    forward(FORWARD_CHANGE, record);
    return has_room;
}

bool eventlog_request(const struct event_source *source, const struct log_request *request,
                      const char *secret)
{
    AUTO_JSON json_object *record = new_record(source);

    logfile_put_request(record, request);
    json_set_text(record, "secret", secret[0] ? secret : NULL);
    forward(FORWARD_REQUEST, with_labels(source, record));
    return log_store_roll(LOGFILE_REQUESTS, source->name, record);
}
