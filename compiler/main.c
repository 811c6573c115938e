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
#include <sys/resource.h>

#include "base/syscalls.h"
#include "compiler/operations.h"
#include "policies/policy.h"
#include "protocol/compiler_link.h"

#define MEMORY_BYTES_MAX (2ULL << 30)

/* The first are for a request. The process that forks needs them all, since filters only add up. */
static const int calls[] = {
    SCMP_SYS(sendmsg), SCMP_SYS(pread64),   SCMP_SYS(memfd_create),    SCMP_SYS(clone),
    SCMP_SYS(prctl),   SCMP_SYS(seccomp),   SCMP_SYS(set_robust_list), SCMP_SYS(dup3),
    SCMP_SYS(getppid), SCMP_SYS(prlimit64), SCMP_SYS(clock_nanosleep),
};
#define CALLS_OF_REQUEST 3

static int serve(void)
{
    static struct task task;
    struct error error = {""};

    policy_file_reader = task_read_file;
    /* The daemon stops waiting by then, and this ends the work that nobody waits for. */
    setrlimit(RLIMIT_CPU, &(struct rlimit){COMPILER_SECONDS_MAX, COMPILER_SECONDS_MAX});
    setrlimit(RLIMIT_DATA, &(struct rlimit){MEMORY_BYTES_MAX, MEMORY_BYTES_MAX});
    if (syscalls_restrict(&(struct syscalls){calls, CALLS_OF_REQUEST, .is_offline = true}, &error))
        say("%s", error.text);
    if (error.text[0] || task_take(&task))
        return STATUS_FAILED;
    operations_run(&task);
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
            break;
        if (fork() != 0)
            continue;
        /* Its own socket takes the place of the one on which other requests come. */
        if (dup3(fds.fd[0], LINK_FD, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
            getppid() != self)
            _exit(STATUS_FAILED);
        message_fds_close(&fds);
        _exit(serve());
    }
    /* The one that waited for a request ends meanwhile, and is not left an orphan. The rest die. */
    sleep(1);
    return STATUS_OK;
}

int main(int argc, char **argv)
{
    return argc > 1 && strcmp(argv[1], "--once") == 0 ? serve() : fork_for_each();
}
