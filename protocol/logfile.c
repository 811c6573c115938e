#include "protocol/logfile.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/addr.h"
#include "base/file.h"

#define SANDBOX_NAME_LEN_MAX 200

static const char *const verdicts[] = {
    [EVENT_DENY] = "deny", [EVENT_AUDIT] = "audit", [EVENT_USE] = "allow", [EVENT_FAIL] = "fail"};
static const char *const guards[] = {[GUARD_PRIVATE] = "private", [GUARD_SPECIAL] = "special"};

const char *logfile_time_of(struct timespec time, char text[LOGFILE_TIME_SIZE])
{
    struct tm parts;
    size_t len = strftime(text, LOGFILE_TIME_SIZE, "%FT%T", gmtime_r(&time.tv_sec, &parts));

    snprintf(text + len, LOGFILE_TIME_SIZE - len, ".%06ldZ", time.tv_nsec / 1000);
    return text;
}

const char *logfile_time(uint64_t seconds_ago, char text[LOGFILE_TIME_SIZE])
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    now.tv_sec = seconds_ago < (uint64_t)now.tv_sec ? now.tv_sec - (time_t)seconds_ago : 0;
    return logfile_time_of(now, text);
}

int64_t logfile_seconds(const char *text)
{
    struct tm parts = {0};

    return text && strptime(text, "%FT%T", &parts) ? timegm(&parts) : 0;
}

uint32_t logfile_boot(void)
{
    static uint32_t boot;
    AUTO_FREE char *boot_id = NULL;

    if (!boot && file_read("/proc/sys/kernel/random/boot_id", 64, &boot_id, NULL) == 0)
        boot = (uint32_t)strtoul(boot_id, NULL, 16);
    return boot;
}

const char *logfile_run(uint64_t cgroup_id, char text[LOGFILE_RUN_SIZE])
{
    snprintf(text, LOGFILE_RUN_SIZE, "%08" PRIx32 "-%" PRIu64, logfile_boot(), cgroup_id);
    return text;
}

bool logfile_takes_name(const char *name)
{
    size_t len = 0;

    while (isalnum((unsigned char)name[len]) || (len > 0 && name[len] && strchr("_.-", name[len])))
        len++;
    return len > 0 && len <= SANDBOX_NAME_LEN_MAX && name[len] == '\0';
}

static void put_escaped(json_object *record, const char *key, const char *text, size_t size)
{
    AUTO_FREE char *escaped = text_escape(text, strnlen(text, size));

    if (escaped[0])
        json_set_text(record, key, escaped);
}

void logfile_put_event(json_object *record, const struct log_event *event)
{
    char address[ADDR_TEXT_SIZE];

    json_set_text(record, "verdict",
                  verdicts[event->verdict < COUNT(verdicts) ? event->verdict : EVENT_DENY]);
    json_set_text(record, "reason", reason_name(event->reason));
    json_set_text(record, "cause", cause_name(event->cause));
    json_set_text(record, "stage",
                  event->is_lookup    ? "lookup"
                  : event->method[0]  ? "request"
                  : event->is_opening ? "opening"
                                      : "flow");
    put_escaped(record, "name", event->name, NAME_LEN_MAX);
    if (event->has_addr)
        json_set_text(record, "address", addr_format(&event->addr, address));
    if (event->guard < COUNT(guards))
        json_set_text(record, "range", guards[event->guard]);
    if (event->protocol == PROTOCOL_TCP || event->protocol == PROTOCOL_UDP)
        json_set_int(record, "port", event->port);
    json_set_text(record, "protocol", protocol_name(event->protocol));
    put_escaped(record, "method", event->method, sizeof(event->method));
    put_escaped(record, "path", event->path, sizeof(event->path));
    if (event->is_read)
        json_set_flag(record, "read", true);
    if (event->pid)
        json_set_int(record, "pid", event->pid);
    put_escaped(record, "comm", event->comm, sizeof(event->comm));
    if (event->aborted)
        json_set_flag(record, "aborted", true);
}

void logfile_put_request(json_object *record, const struct log_request *request)
{
    char address[ADDR_TEXT_SIZE];

    put_escaped(record, "name", request->name, NAME_LEN_MAX);
    if (!addr_equal(&request->addr, &(struct addr){.words = {0}}))
        json_set_text(record, "address", addr_format(&request->addr, address));
    json_set_int(record, "port", request->port);
    put_escaped(record, "method", request->method, sizeof(request->method));
    put_escaped(record, "path", request->path, sizeof(request->path));
    json_set_int(record, "status", request->status);
    json_set_int(record, "sent_bytes", (int64_t)(request->sent & INT64_MAX));
}

const char *const logfile_sums[TIMELINE_SUMS] = {"connections", "sent_bytes", "received_bytes"};

char *logfile_row_key(json_object *row)
{
    return xasprintf("%s %d %s %d", json_get_text(row, "name") ?: json_get_text(row, "address") ?: "",
                     (int)json_get_int(row, "port", 0), json_get_text(row, "protocol") ?: "",
                     json_get_flag(row, "inbound"));
}

struct timeline_mark logfile_row_mark(json_object *row)
{
    struct timeline_mark mark = {.time = logfile_seconds(json_get_text(row, "last"))};

    for (size_t i = 0; i < TIMELINE_SUMS; i++)
        mark.sums[i] = json_get_int(row, logfile_sums[i], 0);
    return mark;
}

static bool holds(json_object *record, const char *key, const char *text)
{
    const char *value = json_get_text(record, key);

    return text_equals(value, text);
}

bool logfile_get_event(json_object *record, struct log_event *event)
{
    const char *name = json_get_text(record, "name");
    const char *address = json_get_text(record, "address");

    *event = (struct log_event){
        .is_lookup = holds(record, "stage", "lookup"),
        .is_opening = holds(record, "stage", "opening"),
        .port = (uint16_t)json_get_int(record, "port", 0),
        .aborted = json_get_flag(record, "aborted"),
    };
    while (event->reason < REASON_COUNT && !holds(record, "reason", reason_name(event->reason)))
        event->reason++;
    for (unsigned i = 0; i < CAUSE_COUNT; i++)
        event->cause = holds(record, "cause", cause_name(i)) ? (uint8_t)i : event->cause;
    for (size_t i = 0; i < COUNT(verdicts); i++)
        event->verdict = holds(record, "verdict", verdicts[i]) ? (uint8_t)i : event->verdict;
    for (size_t i = 0; i < COUNT(guards); i++)
        event->guard = holds(record, "range", guards[i]) ? (uint8_t)i : event->guard;
    for (unsigned bit = PROTOCOL_TCP; bit <= PROTOCOL_PING; bit <<= 1)
        event->protocol |= holds(record, "protocol", protocol_name(bit)) ? bit : 0;
    event->has_addr = address && addr_parse(address, &event->addr) == 0;
    text_copy(event->name, sizeof(event->name), name ? name : "");
    text_copy(event->method, sizeof(event->method), json_get_text(record, "method") ?: "");
    text_copy(event->path, sizeof(event->path), json_get_text(record, "path") ?: "");
    event->is_read = json_get_flag(record, "read");
    return json_get_text(record, "verdict") != NULL;
}
