/* The one request that a compiler's process serves. protocol/compiler_link.h has root's side. */
#pragma once

#include "base/json.h"
#include "base/message.h"

struct task {
    json_object *request, *result;
    struct message_fds inputs, outputs;
};

/* It fills in the result. After a failure that is still sent, with the error and its code. */
typedef int operation(struct task *task, struct error *error);

/* Waits for the request on LINK_FD. */
int task_take(struct task *task);
/* As file_read(), for an input. -EBADF if there is none at that index. */
int task_read_input(const struct task *task, size_t index, size_t max, char **text, size_t *len);
/* As file_read(), for a file that root is willing to open. */
int task_read_file(const char *path, size_t max, char **text, size_t *len);
int task_add_output(struct task *task, const void *data, size_t len);
int task_finish(struct task *task);
