/* The recorder's end of the queue that protocol/recorder_link.h describes. */
#pragma once

#include "base/json.h"
#include "protocol/recorder_link.h"

struct task {
    struct recorder_message message;
    json_object *about; /* the sandbox; NULL if that is too long */
    int policy, file;   /* or -1 */
};

void task_free(struct task *task);

void queue_open(int socket);
/* Reads the first message, and leaves it there. False once the daemon has gone and none is left. */
bool queue_peek(struct task *task);
void queue_pop(void);
/* `text` may be NULL. */
void queue_tell(const struct receipt *receipt, const char *text);
