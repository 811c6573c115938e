#include "daemon/children/child.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

static void on_ended(int fd UNUSED, short what UNUSED, void *arg)
{
    struct child *child = arg;
    int status = 0;

    waitpid(child->pid, &status, 0);
    daemon_drop_event(&child->watch);
    close(child->pidfd);
    child->pid = 0;
    child->on_exit(status);
}

int child_watch(struct child *child, pid_t pid)
{
    if (pid < 0)
        return pid;
    child->pidfd = pidfd_open(pid, 0);
    if (child->pidfd < 0) {
        int err = -errno;

        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
        return err;
    }
    child->pid = pid;
    child->watch = daemon_watch(child->pidfd, on_ended, child);
    return 0;
}

void child_kill(struct child *child)
{
    if (child->pid)
        kill(child->pid, SIGKILL);
}

static void reap(int fd, short what UNUSED, void *arg UNUSED)
{
    waitid(P_PIDFD, (id_t)fd, &(siginfo_t){0}, WEXITED);
    close(fd);
}

void child_forget(pid_t pid)
{
    int pidfd = pidfd_open(pid, 0);

    if (pidfd >= 0)
        event_base_once(postern.loop, pidfd, EV_READ, reap, NULL, NULL);
}
