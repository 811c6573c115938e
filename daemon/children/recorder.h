/*
 * postern-recorder, which stores the log. It runs from the first record until no sandbox is left.
 * Nothing here waits for it.
 */
#pragma once

#include "daemon/registry.h"
#include "protocol/recorder_link.h"

#define RECORDER_QUEUE_BYTES (64U << 20)

struct recorder_counts {
    uint64_t sent, stored; /* serials: the queue holds the messages between them */
    uint64_t events_dropped, forwards_dropped, restarts;
    /* -ETIMEDOUT while the recorder is hung or cannot run; else how its latest write ended. */
    int trouble;
};

const struct recorder_counts *recorder_counts(void);
/* How much of RECORDER_QUEUE_BYTES is taken. */
size_t recorder_backlog(void);
/* Of events. `sandbox` may be NULL. */
void recorder_count_drops(struct sandbox *sandbox, struct drops drops);

/* Makes the queue, and gives the log's files to the recorder's user. */
int recorder_start(struct error *error);
/* Queues a message. `spec` and `ruleset` may be NULL, and `file` negative. */
int recorder_send(struct recorder_message message, const struct spec *spec,
                  const struct ruleset *ruleset, int file);
/* The same, with a file that holds these bytes. */
int recorder_send_bytes(struct recorder_message message, const struct spec *spec,
                        const struct ruleset *ruleset, const void *bytes, size_t len);
/* Calls `done` from the loop, once all that is queued now is stored, or after six seconds. */
void recorder_sync(void (*done)(void *arg), void *arg);
/* Ends a recorder that has not finished. Any other ends by itself when the daemon does. */
void recorder_stop(void);
