#include "protocol/compiler_link.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/paths.h"

void compiler_call_free(struct compiler_call *call)
{
    close_at(&call->link);
    json_object_put(TAKE(call->request));
    json_object_put(TAKE(call->result));
    message_fds_close(&call->outputs);
}

struct account compiler_account(void)
{
    return account_find(COMPILER_PROGRAM, ID_OF_COMPILER);
}

int compiler_send(struct compiler_call *call, const int *inputs, size_t count)
{
    const char *text = json_line(call->request);
    AUTO_FD int request = file_in_memory(text, strlen(text));
    int fds[MESSAGE_FDS_MAX] = {request};

    if (request < 0 || count >= MESSAGE_FDS_MAX)
        return request < 0 ? request : -E2BIG;
    for (size_t i = 0; i < count; i++)
        fds[1 + i] = inputs[i];
    ssize_t sent = message_send(call->link, &(char){COMPILER_REQUEST}, 1, fds, 1 + count);

    return sent < 0 ? (int)sent : 0;
}

static bool is_include(const char *path)
{
    return text_starts_with(path, PATH_POLICIES "/") && text_ends_with(path, ".txt") &&
           !strchr(path + strlen(PATH_POLICIES "/"), '/');
}

static bool is_in_directory(const char *directory, const char *path)
{
    return directory && text_starts_with(path, directory) && !strchr(path + strlen(directory), '.');
}

static int give_file(const struct compiler_call *call, const char *path)
{
    bool is_listed = json_lists(call->request, "files", path) ||
                     is_in_directory(json_get_text(call->request, "directory"), path);
    AUTO_FD int fd = is_listed && call->open_listed  ? call->open_listed(path)
                     : is_listed || is_include(path) ? file_open(AT_FDCWD, path)
                                                     : -EACCES;

    return message_send(call->link, &(int){fd < 0 ? -fd : 0}, sizeof(int), &fd, fd >= 0) < 0
               ? -EPIPE
               : 0;
}

/* What is sealed cannot change between root's check of it and root's use of it. */
static int take_result(struct compiler_call *call, struct message_fds *fds)
{
    AUTO_FREE char *text = NULL;
    size_t len = 0;

    for (size_t i = 0; i < fds->count; i++)
        if (!file_is_sealed(fds->fd[i], COMPILER_FILE_MAX) || lseek(fds->fd[i], 0, SEEK_SET) < 0)
            return -EBADMSG;
    if (fds->count == 0 || file_read_fd(fds->fd[0], call->result_max, &text, &len) ||
        !json_object_is_type(call->result = json_parse(text, len), json_type_object))
        return -EBADMSG;
    while (1 + call->outputs.count < fds->count) {
        call->outputs.fd[call->outputs.count] = take_fd(&fds->fd[1 + call->outputs.count]);
        call->outputs.count++;
    }
    return 0;
}

int compiler_step(struct compiler_call *call, struct error *error)
{
    AUTO(message_fds_close) struct message_fds fds = {0};
    char packet[1 + PATH_MAX + 1] = "";
    ssize_t len = message_receive(call->link, packet, sizeof(packet) - 1, &fds);
    int err = len < 0 ? (int)len : len == 0 ? -ECONNRESET : -EBADMSG;

    if (len > 0 && packet[0] == COMPILER_TAKEN && !call->is_taken) {
        call->is_taken = true;
        return -EAGAIN;
    }
    if (len > 0 && packet[0] == COMPILER_WANTS)
        err = give_file(call, packet + 1) ?: -EAGAIN;
    if (len > 0 && packet[0] == COMPILER_RESULT)
        err = take_result(call, &fds);
    if (err == -EAGAIN)
        return err;
    if (err)
        return fail(error, -EIO, COMPILER_PROGRAM " %s, so nothing was changed",
                    err == -EBADMSG ? "gave a malformed result" : "ended without a result");
    const char *cause = json_get_text(call->result, "error");
    int64_t code = json_get_int(call->result, "code", 0);

    /* Callers give -EAGAIN and -ECOMM meanings of their own. */
    if (code <= 0 || code > INT16_MAX || code == EAGAIN || code == ECOMM)
        code = EIO;
    return cause ? fail(error, (int)-code, "%s", cause) : 0;
}

int compiler_run(struct compiler_call *call, const int *inputs, size_t count, struct error *error)
{
    uint64_t end = boot_ns() + COMPILER_SECONDS_MAX * NS_PER_S;
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(error, -errno, "cannot start " COMPILER_PROGRAM);
    pid_t pid = launch_program(
        &(struct launch){.argv = (char *[]){COMPILER_PROGRAM, "--once", NULL},
                         .link = pair[1],
                         .account = geteuid() ? (struct account){0} : compiler_account()});

    close(pair[1]);
    call->link = pair[0];
    int err = pid < 0 ? pid : fcntl(call->link, F_SETFL, O_NONBLOCK) < 0 ? -errno : 0;

    if (err || (err = compiler_send(call, inputs, count)))
        err = fail(error, -EIO, "cannot start " COMPILER_PROGRAM ": %s", strerror(-err));
    else
        while ((err = compiler_step(call, error)) == -EAGAIN && boot_ns() < end)
            poll(&(struct pollfd){.fd = call->link, .events = POLLIN}, 1, 1000);
    if (pid > 0) {
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
    }
    return err == -EAGAIN ? fail(error, -ETIMEDOUT, COMPILER_PROGRAM " took more than %d seconds",
                                 COMPILER_SECONDS_MAX)
                          : err;
}
