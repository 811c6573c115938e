#include "runtime/inspection.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "protocol/compiler_link.h"
#include "protocol/inspector_link.h"
#include "runtime/accept.h"
#include "runtime/answers.h"

struct child {
    pid_t pid;
    int link;
};

static void child_end(struct child *child)
{
    close_at(&child->link);
    if (child->pid > 0 && kill(child->pid, SIGKILL) == 0)
        waitpid(child->pid, NULL, 0);
}

static int child_start(struct child *child, char *program, uid_t id, struct error *error)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(error, -errno, "cannot start %s", program);
    child->link = pair[0];
    child->pid = launch_program(
        &(struct launch){.argv = (char *[]){program, NULL},
                         .link = pair[1],
                         .account = account_find(program, id),
                         .capabilities = id == ID_OF_INSPECTOR ? 1U << CAP_DAC_READ_SEARCH : 0});
    close(pair[1]);
    return child->pid < 0 ? fail_errno(error, child->pid, "cannot start %s", program) : 0;
}

/* It goes to the engine's log and to a terminal. */
static int fail_as_told(const char *cause, struct error *error)
{
    fail(error, 0, "%s", cause);
    for (char *c = error->text; *c; c++)
        if (iscntrl((unsigned char)*c) && *c != '\n')
            *c = '?';
    return -EPERM;
}

int inspection_follow(int link, int timeout_ms, struct bundle *bundle, json_object **result,
                      struct error *error)
{
    for (int asked = 0; asked < INSPECTION_QUESTIONS_MAX; asked++) {
        AUTO_JSON json_object *message = NULL;
        AUTO_FD int fd = -1;
        uint64_t since = boot_ns();

        if (timeout_ms <= 0 ||
            poll(&(struct pollfd){.fd = link, .events = POLLIN}, 1, timeout_ms) <= 0)
            return fail(error, -ETIMEDOUT,
                        INSPECTOR_PROGRAM " or " COMPILER_PROGRAM " took more than %d seconds",
                        INSPECTION_SECONDS_MAX);
        timeout_ms -= (int)((boot_ns() - since) / (NS_PER_S / 1000));
        int err = inspector_receive(link, &message, &fd);

        if (err)
            return fail(error, err,
                        err == -EBADMSG ? ACCEPT_MALFORMED
                                        : INSPECTOR_PROGRAM " ended without a result");
        if (json_get_text(message, "error"))
            return fail_as_told(json_get_text(message, "error"), error);
        if (!json_get_text(message, "ask")) {
            *result = TAKE(message);
            return 0;
        }
        if ((err = answers_give(link, message, fd, bundle, error)))
            return err;
    }
    return fail(error, -E2BIG, INSPECTOR_PROGRAM " asked more than %d questions",
                INSPECTION_QUESTIONS_MAX);
}

int inspect(const char *op, json_object *request, struct bundle *bundle, json_object **result,
            struct error *error)
{
    AUTO(child_end) struct child compiler = {.link = -1};
    AUTO(child_end) struct child inspector = {.link = -1};
    AUTO_JSON json_object *whole = json_object_get(request) ?: json_new();
    int err = child_start(&inspector, INSPECTOR_PROGRAM, ID_OF_INSPECTOR, error)
                  ?: child_start(&compiler, COMPILER_PROGRAM, ID_OF_COMPILER, error);

    if (err)
        return err;
    json_set_text(whole, "op", op);
    json_set_text(whole, "id", bundle->id);
    json_set_text(whole, "bundle", bundle->path);
    /* An inspector that does not read must not keep root waiting. */
    if (fcntl(inspector.link, F_SETFL, O_NONBLOCK) < 0 ||
        inspector_send(inspector.link, whole, compiler.link))
        return fail(error, -EPIPE, INSPECTOR_PROGRAM " ended without a result");
    return inspection_follow(inspector.link, INSPECTION_SECONDS_MAX * 1000, bundle, result, error);
}
