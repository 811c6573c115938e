/* The daemon's child processes. */
#pragma once

#include "base/launch.h"
#include "daemon/daemon.h"

struct child {
    /* Called once it has been reaped, with waitpid()'s status. */
    void (*on_exit)(int status);
    pid_t pid; /* 0 unless it runs */
    int pidfd;
    struct event *watch;
};

/* `pid` may be a negative errno, which it returns. After any failure the process is gone. */
int child_watch(struct child *child, pid_t pid);
/* on_exit follows, from the event loop. */
void child_kill(struct child *child);
/* For a process whose end matters to nobody: reaps it then. */
void child_forget(pid_t pid);
