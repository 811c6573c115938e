/* The records of the log: files per sandbox, so that a flood erases only its own history. */
#pragma once

#include <time.h>

#include "base/json.h"
#include "policies/policy.h"
#include "protocol/recorder_link.h"

/* Who a record is about, and when. */
struct event_source {
    const char *name;
    json_object *about; /* its "container_id", "image" and "labels" */
    uint64_t id;        /* the cgroup id, which tells runs of one name apart */
    uint32_t epoch;
    struct timespec time;
    const struct policy *policy; /* or NULL */
};

/* With the fields that every record begins with, and the sandbox's image and labels. */
json_object *eventlog_new_record(const struct event_source *source);

/* These return whether it was stored. */

bool eventlog_begin(const struct event_source *source, bool is_audit);
/* `shown` gets the record, if `log` would show it. */
bool eventlog_record(const struct event_source *source, struct log_event event,
                     json_object **shown);
/* `secret` is a name, or empty. */
bool eventlog_request(const struct event_source *source, const struct log_request *request,
                      const char *secret);
/* Notes that more events or requests were lost, so that `log` and `learn` can say so. */
bool eventlog_dropped(const struct event_source *source, struct drops drops, bool of_requests);
/* One that cannot be written now is held for eventlog_flush(), if there is room. */
bool eventlog_change(const struct event_source *source, json_object *change);

/* Writes the changes that are held. Returns in how many milliseconds to call it again, or -1. */
int eventlog_flush(void);
/* At the start: takes over the changes that an earlier recorder could not write. */
void eventlog_take_held(int file);
