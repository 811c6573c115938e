/*
 * One process of postern-compiler, the server, forks another for each request. The next of those is
 * made ahead of time, so a request waits for no fork. Both end when they have been idle for a
 * while.
 */
#include "daemon/children/compiler.h"

#include <signal.h>
#include <sys/socket.h>

#include "daemon/children/child.h"

#define IDLE_NS (10 * NS_PER_S)

/* A process may be dead or stopped before it has seen anything. Each try waits longer for it. */
static const unsigned seconds_to_take[] = {1, 5, 20};

static pid_t server;
static int server_link = -1, spare = -1;
static size_t busy;
static struct event *idle_timer;

static void let_go(void)
{
    close_at(&spare);
    close_at(&server_link);
    if (server > 0)
        child_forget(server);
    server = 0;
}

static void on_idle(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    if (busy == 0)
        let_go();
}

/* Root's end does not block, and the compiler's does. Returns the former. */
static int make_pair(int *theirs)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    evutil_make_socket_nonblocking(pair[0]);
    *theirs = pair[1];
    return pair[0];
}

/* Returns the link to a new process. */
static int order_process(void)
{
    AUTO_FD int theirs = -1;

    if (server <= 0) {
        close_at(&server_link);
        if ((server_link = make_pair(&theirs)) < 0)
            return server_link;
        server = launch_program(&(struct launch){.argv = (char *[]){COMPILER_PROGRAM, NULL},
                                                 .link = theirs,
                                                 .account = compiler_account()});
        close_at(&theirs);
    }
    AUTO_FD int ours = server < 0 ? server : make_pair(&theirs);
    ssize_t sent = ours < 0 ? ours : message_send(server_link, "", 1, &theirs, 1);

    return sent < 0 ? (int)sent : take_fd(&ours);
}

static void try_once(struct compilation *compilation);

static void end_try(struct compilation *compilation, int err)
{
    struct compiler_call *call = &compilation->call;

    daemon_drop_event(&compilation->watch);
    daemon_drop_event(&compilation->timer);
    close_at(&call->link);
    /* Its processes die with the server, and their requests are tried again as well. */
    if (err && !call->is_taken && !is_shortage(err) && server > 0 &&
        server == compilation->server) {
        kill(server, SIGKILL);
        let_go();
    }
    if (err && !call->result && !(call->is_taken && err == -ETIMEDOUT) &&
        ++compilation->tries < COUNT(seconds_to_take)) {
        try_once(compilation);
        return;
    }
    if (--busy == 0)
        daemon_after(&idle_timer, IDLE_NS, on_idle, NULL);
    compilation->done(compilation->arg, err);
}

static void on_late(int fd UNUSED, short what UNUSED, void *arg)
{
    struct compilation *compilation = arg;

    end_try(compilation, fail(compilation->error, -ETIMEDOUT,
                              COMPILER_PROGRAM " took too long, so nothing was changed"));
}

static void on_unsent(int fd UNUSED, short what UNUSED, void *arg)
{
    struct compilation *compilation = arg;

    end_try(compilation, compilation->sending_err);
}

static void on_packet(int fd UNUSED, short what UNUSED, void *arg)
{
    struct compilation *compilation = arg;
    bool was_taken = compilation->call.is_taken;
    int err = compiler_step(&compilation->call, compilation->error);

    if (err != -EAGAIN)
        end_try(compilation, err);
    else if (!was_taken && compilation->call.is_taken)
        daemon_after(&compilation->timer, COMPILER_SECONDS_MAX * NS_PER_S, on_late, compilation);
}

static void try_once(struct compilation *compilation)
{
    struct compiler_call *call = &compilation->call;

    for (size_t i = 0; i < compilation->inputs.count; i++)
        lseek(compilation->inputs.fd[i], 0, SEEK_SET);
    call->is_taken = false;
    call->link = spare >= 0 ? take_fd(&spare) : order_process();
    compilation->server = server;
    int err = call->link < 0
                  ? call->link
                  : compiler_send(call, compilation->inputs.fd, compilation->inputs.count);

    if (err) {
        fail_errno(compilation->error, err, "cannot start " COMPILER_PROGRAM);
        compilation->sending_err = is_shortage(err) ? err : -EIO;
        daemon_after(&compilation->timer, 0, on_unsent, compilation);
        return;
    }
    spare = order_process();
    compilation->watch = daemon_watch(call->link, on_packet, compilation);
    daemon_after(&compilation->timer, seconds_to_take[compilation->tries] * NS_PER_S, on_late,
                 compilation);
}

void compilation_start(struct compilation *compilation)
{
    busy++;
    compilation->tries = 0;
    try_once(compilation);
}
