#include "daemon/report/events.h"

#include <sys/param.h>

#include "daemon/children/recorder.h"
#include "daemon/report/info_files.h"
#include "loader/maps.h"
#include "protocol/broker_link.h"
#include "protocol/compiled.h"

/* Past the first mark in the queue, each sandbox has a share. Past the second, only changes fit. */
#define CROWDED_BYTES (RECORDER_QUEUE_BYTES / 8)
#define FULL_BYTES (RECORDER_QUEUE_BYTES - RECORDER_QUEUE_BYTES / 4)
#define ALL_SHARES 8192
#define SHARE_MAX 256

void events_begin(const struct sandbox *sandbox)
{
    struct recorder_message message = {RECORDER_BEGIN, .sandbox = sandbox->config.id,
                                       .is_audit =
                                           ruleset_has(sandbox->rules.ruleset, TRAIT_AUDIT)};

    (void)recorder_send(message, &sandbox->spec, NULL, -1);
}

/* A hosts entry has a grant only once it is listed, so the kernel knows no name for its address. */
static void name_by_hosts(const struct spec *spec, struct log_event *event)
{
    ARRAY_EACH (host, &spec->hosts) {
        if (event->reason == REASON_NOT_LISTED && !event->name[0] &&
            addr_equal(&host->addr, &event->addr) && !addr_is_loopback(&event->addr)) {
            text_copy(event->name, sizeof(event->name), host->name);
            event->reason = REASON_NAME_NOT_LISTED;
        }
    }
}

static bool is_allowed(struct recording *own, enum event_verdict verdict)
{
    /* `learn` needs all that the kernel and the resolver may each send, in two of their seconds. */
    uint64_t times = verdict == EVENT_AUDIT || verdict == EVENT_USE ? 2 : 1;
    uint64_t per_second = times * postern.config.events_per_second;

    /* Failures that are not the policy's must not crowd out its refusals. */
    return bucket_take(verdict == EVENT_FAIL ? &own->failures : &own->refusals, per_second,
                       times * per_second);
}

/* A new batch begins when the first event of the last is stored, so at most two wait at a time. */
static bool has_room(struct recording *own)
{
    size_t backlog = recorder_backlog();

    if (own->batch_serial <= recorder_counts()->stored) {
        own->batch_serial = recorder_counts()->sent + 1;
        own->batch_count = 0;
    }
    return own->batch_count++ <= MIN(ALL_SHARES / (sandbox_count + 1), SHARE_MAX)
               ? backlog < FULL_BYTES
               : backlog < CROWDED_BYTES;
}

void events_record(struct sandbox *sandbox, const struct log_event *event)
{
    struct recorder_message message = {RECORDER_EVENT, .sandbox = sandbox->config.id,
                                       .event = *event};
    bool is_within_limit = is_allowed(&sandbox->recording, event->verdict);
    bool fits = is_within_limit && has_room(&sandbox->recording);
    AUTO_FD int refused =
        fits && event->verdict == EVENT_DENY ? info_open_refused(&sandbox->spec) : -1;

    if (fits)
        name_by_hosts(&sandbox->spec, &message.event);
    if (!fits || recorder_send(message, &sandbox->spec,
                               sandbox->damage ? NULL : sandbox->rules.ruleset, refused))
        recorder_count_drops(sandbox, (struct drops){1, is_within_limit});
}

void events_log_dropped_requests(struct sandbox *sandbox)
{
    struct recorder_message message = {RECORDER_REQUESTS_DROPPED, .sandbox = sandbox->config.id,
                                       .drops = sandbox->recording.requests_dropped};

    if (message.drops.count > 0 && recorder_send(message, &sandbox->spec, NULL, -1) == 0)
        sandbox->recording.requests_dropped = (struct drops){0};
}

/* A broker keeps to the rate itself, and hands over up to a ring at a time. */
void events_record_request(struct sandbox *sandbox, const struct log_request *request,
                           uint64_t booted_ns)
{
    uint64_t time_ns = booted_ns + MIN(request->at_ns, boot_ns());
    struct recorder_message message = {
        RECORDER_REQUEST, .sandbox = sandbox->config.id,
        .time = {(time_t)(time_ns / NS_PER_S), (long)(time_ns % NS_PER_S)}, .request = *request};
    const struct loans *loans = &sandbox->spec.loans;
    struct recording *own = &sandbox->recording;
    bool has_secret = request->loan > 0 && request->loan <= loans->count;
    uint64_t rate = postern.config.events_per_second;
    bool is_within_limit = bucket_take(&own->requests[has_secret], rate,
                                       2 * rate + REQUEST_SLOTS + OPEN_REQUEST_SLOTS);
    /* They take no share of a crowded queue from refusals, unless they carry a secret. */
    bool fits =
        is_within_limit && (has_secret ? has_room(own) : recorder_backlog() < CROWDED_BYTES);

    if (has_secret)
        text_copy(message.secret, sizeof(message.secret), loans->at[request->loan - 1].name);
    if (!fits || recorder_send(message, &sandbox->spec, NULL, -1))
        drops_add(&own->requests_dropped, (struct drops){1, is_within_limit});
}

uint64_t events_dropped(const struct sandbox *sandbox)
{
    return sandbox->recording.dropped.count + sandbox_dns_counters(sandbox)->events_dropped +
           kernel_tally(&postern.kernel, sandbox->config.id).counts.events_dropped;
}

void events_log_drops(struct sandbox *sandbox)
{
    struct drops all = {events_dropped(sandbox), sandbox->recording.dropped.unwritten};
    struct drops *logged = &sandbox->recording.drops_logged;
    struct recorder_message message = {
        RECORDER_DROPPED, .sandbox = sandbox->config.id,
        .drops = {all.count - logged->count, all.unwritten - logged->unwritten}};

    if (all.count > logged->count && recorder_send(message, &sandbox->spec, NULL, -1) == 0)
        *logged = all;
    events_log_dropped_requests(sandbox);
}
