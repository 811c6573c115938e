#include "compiler/task.h"

#include <fcntl.h>

#include "base/file.h"
#include "protocol/compiler_link.h"

int task_take(struct task *task)
{
    AUTO(message_fds_close) struct message_fds fds = {0};
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    char type = 0;

    if (message_receive(LINK_FD, &type, 1, &fds) != 1 || type != COMPILER_REQUEST || !fds.count ||
        message_send(LINK_FD, &(char){COMPILER_TAKEN}, 1, NULL, 0) < 0 ||
        file_read_fd(fds.fd[0], COMPILER_FILE_MAX, &text, &len))
        return -EPROTO;
    *task = (struct task){.request = json_parse(text, len), .result = json_new()};
    for (size_t i = 1; i < fds.count; i++)
        task->inputs.fd[task->inputs.count++] = take_fd(&fds.fd[i]);
    return 0;
}

int task_read_input(const struct task *task, size_t index, size_t max, char **text, size_t *len)
{
    return index < task->inputs.count ? file_read_fd(task->inputs.fd[index], max, text, len)
                                      : -EBADF;
}

int task_read_file(const char *path, size_t max, char **text, size_t *len)
{
    AUTO_FREE char *packet = xasprintf("%c%s", COMPILER_WANTS, path);
    AUTO(message_fds_close) struct message_fds fds = {0};
    int code = 0;

    if (message_send(LINK_FD, packet, strlen(packet), NULL, 0) < 0 ||
        message_receive(LINK_FD, &code, sizeof(code), &fds) != sizeof(code))
        return -EPIPE;
    return fds.count > 0 ? file_read_fd(fds.fd[0], max, text, len) : -code;
}

int task_add_output(struct task *task, const void *data, size_t len)
{
    int fd = task->outputs.count + 1 < MESSAGE_FDS_MAX ? file_in_memory(data, len) : -E2BIG;

    if (fd >= 0)
        task->outputs.fd[task->outputs.count++] = fd;
    return fd < 0 ? fd : 0;
}

int task_finish(struct task *task)
{
    const char *text = json_line(task->result);
    AUTO_FD int result = file_in_memory(text, strlen(text));
    int fds[MESSAGE_FDS_MAX] = {result};

    memcpy(fds + 1, task->outputs.fd, task->outputs.count * sizeof(*fds));
    ssize_t sent = message_send(LINK_FD, &(char){COMPILER_RESULT}, 1, fds, 1 + task->outputs.count);

    return sent < 0 ? (int)sent : 0;
}
