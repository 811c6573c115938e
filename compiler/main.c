/*
 * postern-compiler reads the texts that root must not: policies, whoever wrote them, and what an
 * image or a pod brings along. It has its own user, and can only compute and answer.
 *
 * Each request gets a process of its own, so none can affect another's result. With --once, that is
 * this process. Otherwise this one reads nothing, and forks for each socket that the daemon sends.
 */
#include <seccomp.h>
#include <signal.h>
#include <sys/prctl.h>

#include "base/syscalls.h"
#include "compiler/read_operations.h"
#include "compiler/task.h"
#include "policies/policy.h"
#include "protocol/compiler_link.h"

static int on_nothing(struct task *task UNUSED, struct error *error UNUSED)
{
    return 0;
}

static const struct {
    const char *op;
    operation *run;
} operations[] = {
    {"nothing", on_nothing},
    {"read-sources", read_sources},
    {"read-within", read_within},
    {"read-network", read_network},
    {"read-certificates", read_certificates},
    {"read-labels", read_labels},
    {"read-giver", read_giver},
};

static int run(struct task *task, struct error *error)
{
    for (size_t i = 0; i < COUNT(operations); i++)
        if (json_is_text(json_object_object_get(task->request, "op"), operations[i].op))
            return operations[i].run(task, error);
    return fail(error, -EPROTO, COMPILER_PROGRAM " is of another version; restart the daemon");
}

/* The first are for a request. The process that forks needs them all, since filters only add up. */
static const int calls[] = {
    SCMP_SYS(sendmsg), SCMP_SYS(pread64), SCMP_SYS(memfd_create), SCMP_SYS(fcntl),
    SCMP_SYS(clone),   SCMP_SYS(prctl),   SCMP_SYS(seccomp),      SCMP_SYS(set_robust_list),
    SCMP_SYS(dup3),    SCMP_SYS(getppid), SCMP_SYS(setpriority),
};
#define CALLS_OF_REQUEST 4

static int serve(void)
{
    static struct task task;
    struct error error = {""};

    policy_file_reader = task_read_file;
    if (syscalls_restrict(&(struct syscalls){calls, CALLS_OF_REQUEST, .is_offline = true}, &error))
        say("%s", error.text);
    if (error.text[0] || task_take(&task))
        return STATUS_FAILED;
    int err = run(&task, &error);

    if (err) {
        json_set_text(task.result, "error", error.text);
        json_set_int(task.result, "code", -err);
    }
    return task_finish(&task) ? STATUS_FAILED : STATUS_OK;
}

static int fork_for_each(void)
{
    struct error error;
    pid_t self = getpid();

    signal(SIGCHLD, SIG_IGN);
    if (syscalls_restrict(&(struct syscalls){calls, COUNT(calls), .is_offline = true}, &error)) {
        say("%s", error.text);
        return STATUS_FAILED;
    }
    for (;;) {
        AUTO(message_fds_close) struct message_fds fds = {0};

        if (message_receive(LINK_FD, &(char){0}, 1, &fds) != 1 || fds.count != 1)
            return STATUS_OK;
        if (fork() != 0)
            continue;
        /* Its own socket takes the place of the one on which other requests come. */
        if (dup3(fds.fd[0], LINK_FD, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
            getppid() != self)
            _exit(STATUS_FAILED);
        message_fds_close(&fds);
        _exit(serve());
    }
}

int main(int argc, char **argv)
{
    return argc > 1 && strcmp(argv[1], "--once") == 0 ? serve() : fork_for_each();
}
