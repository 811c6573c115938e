#include "daemon/apart.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "daemon/children/child.h"

struct work {
    STAILQ_ENTRY(work) link;
    int (*run)(void *arg);
    void (*done)(void *arg, int err);
    void *arg;
};

static STAILQ_HEAD(, work) queue = STAILQ_HEAD_INITIALIZER(queue);

static void on_ended(int status);

static struct child worker = {.on_exit = on_ended};

static void finish_first(int err)
{
    AUTO_FREE struct work *work = STAILQ_FIRST(&queue);

    STAILQ_REMOVE_HEAD(&queue, link);
    work->done(work->arg, err);
}

static void start_next(void)
{
    for (struct work *work; !worker.pid && (work = STAILQ_FIRST(&queue));) {
        pid_t parent = getpid(), pid = fork();

        /* It must not outlive this daemon, since the next one may use the same tags. */
        if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
            _exit(ESRCH);
        if (pid == 0) {
            setpriority(PRIO_PROCESS, 0, 10);
            _exit(-work->run(work->arg));
        }
        /* Without a process to spare, it is better to hold up the loop than to fail a lockdown. */
        if (child_watch(&worker, pid < 0 ? -errno : pid))
            finish_first(work->run(work->arg));
    }
}

static void on_ended(int status)
{
    finish_first(WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR);
    start_next();
}

void apart_run(bool is_long, int (*work)(void *arg), void (*done)(void *arg, int err), void *arg)
{
    if (!is_long) {
        done(arg, work(arg));
        return;
    }
    struct work *queued = xcalloc(1, sizeof(*queued));

    *queued = (struct work){.run = work, .done = done, .arg = arg};
    STAILQ_INSERT_TAIL(&queue, queued, link);
    start_next();
}
