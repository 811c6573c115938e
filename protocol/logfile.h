/*
 * The files of the event log, which the recorder writes and `postern` reads. Each is JSON lines, in
 * the format of docs/operating.md.
 */
#pragma once

#include <time.h>

#include "base/json.h"
#include "base/paths.h"
#include "protocol/event.h"
#include "protocol/timeline.h"

#define LOGFILE_FORMAT 1

/* NAME.jsonl and the older NAME.old: every refusal, over all runs of that name. */
#define LOGFILE_EVENTS "events"
#define PATH_EVENTS PATH_LOG "/" LOGFILE_EVENTS
/* NAME.jsonl: the latest run's start, then each different thing that it did, once. */
#define LOGFILE_RUNS "runs"
#define PATH_RUNS PATH_LOG "/" LOGFILE_RUNS
/* NAME@RUN.json: one object, with what that run has exchanged so far. It is replaced whole. */
#define LOGFILE_TRAFFIC "traffic"
#define PATH_TRAFFIC PATH_LOG "/" LOGFILE_TRAFFIC
/* NAME.jsonl and NAME.old: who attached, edited or detached it. */
#define LOGFILE_CHANGES "changes"
#define PATH_CHANGES PATH_LOG "/" LOGFILE_CHANGES
/* NAME.jsonl and NAME.old: the requests that its broker allowed. */
#define LOGFILE_REQUESTS "requests"
#define PATH_REQUESTS PATH_LOG "/" LOGFILE_REQUESTS
#define LOGFILE_DIRECTORIES                                                                        \
    LOGFILE_EVENTS, LOGFILE_RUNS, LOGFILE_TRAFFIC, LOGFILE_CHANGES, LOGFILE_REQUESTS
/* A pattern for GLOB_BRACE, within PATH_LOG. */
#define LOGFILE_ALL                                                                                \
    "{" LOGFILE_EVENTS "," LOGFILE_RUNS "," LOGFILE_TRAFFIC "," LOGFILE_CHANGES                    \
    "," LOGFILE_REQUESTS "}/*"
/* An empty file, whose time is that of the newest record which was trimmed away. */
#define LOGFILE_TRIMMED "trimmed"
#define LOGFILE_MODE 0644 /* their directories keep others out, so that no file needs a group */
#define LOGFILE_REST "(others)" /* the name of the row for all that found no room */
#define LOGFILE_CURRENT ".jsonl"
#define LOGFILE_OLD ".old"
/* In the mode of a file that lacks records for want of room, when no line could say so. */
#define LOGFILE_LOSS_MARK 01000

#define LOGFILE_TIME_SIZE sizeof("2000-01-01T00:00:00.000000Z")
#define LOGFILE_RUN_SIZE 32

/* In UTC and of fixed width, so that times compare as text. */
const char *logfile_time_of(struct timespec time, char text[LOGFILE_TIME_SIZE]);
const char *logfile_time(uint64_t seconds_ago, char text[LOGFILE_TIME_SIZE]);
/* The reverse, in seconds since 1970; or 0. It takes NULL. */
int64_t logfile_seconds(const char *text);
/* Tells this boot from others. */
uint32_t logfile_boot(void);
/* Names one run of a sandbox. Its cgroup id would not do, since those repeat after a reboot. */
const char *logfile_run(uint64_t cgroup_id, char text[LOGFILE_RUN_SIZE]);
/* Whether `name` is safe as part of a file name and as a shell word. */
bool logfile_takes_name(const char *name);

/* Adds an event's fields to `record`, with the sandbox's text escaped. */
void logfile_put_event(json_object *record, const struct log_event *event);
/* The reverse, but for the process, and text stays escaped. False if `record` is no event. */
bool logfile_get_event(json_object *record, struct log_event *event);
void logfile_put_request(json_object *record, const struct log_request *request);

/* The keys of what a row of traffic counts, in the order of a mark's. */
extern const char *const logfile_sums[TIMELINE_SUMS];
/* What tells a row from the others of its run. The caller frees it. */
char *logfile_row_key(json_object *row);
/* Its totals, at the time of its last use. */
struct timeline_mark logfile_row_mark(json_object *row);
