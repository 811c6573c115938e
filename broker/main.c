/* postern-broker. The daemon starts it, without privilege, in its sandbox's network namespace. */
#include <linux/bpf.h>
#include <malloc.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/message.h"
#include "base/syscalls.h"
#include "broker/authority.h"
#include "broker/budget.h"
#include "broker/ledger.h"
#include "broker/lobby.h"
#include "broker/loop.h"
#include "broker/orders.h"
#include "broker/request_log.h"
#include "broker/verify.h"
#include "protocol/resolver_link.h"

#define UNUSED_SECONDS 10
/* With no daemon, nobody would start another. */
#define ORPHANED_SECONDS 3600

static int listeners[BROKER_LISTENERS];
static size_t listener_count;
static struct event *link_watch;

static _Noreturn void give_up(const char *why)
{
    say("broker: %s", why);
    _exit(STATUS_FAILED);
}

static void start(struct message_fds *fds)
{
    broker.purposes = take_fd(&fds->fd[0]);
    verify_start(take_fd(&fds->fd[1]));
    struct broker_file *file =
        mmap(NULL, sizeof(*file), PROT_READ | PROT_WRITE, MAP_SHARED, fds->fd[2], 0);

    if (file == MAP_FAILED)
        give_up("its file cannot be mapped");
    ledger_open(file->ledger);
    request_log_open(&file->requests);
    while (listener_count + 3 < fds->count && listener_count < BROKER_LISTENERS) {
        listeners[listener_count] = take_fd(&fds->fd[listener_count + 3]);
        listener_count++;
    }
}

static void obey(int file)
{
    static bool listens;
    AUTO_FREE char *text = NULL;
    struct error error = {"its orders are too large"};
    size_t len = 0;

    if (file_read_fd(file, BROKER_ORDERS_MAX, &text, &len) || orders_take(text, len, &error))
        give_up(error.text);
    for (size_t i = 0; !listens && i < listener_count; i++)
        lobby_listen(listeners[i]);
    listens = true;
    broker_tell(&(struct broker_message){.type = BROKER_OBEYS}, NULL, 0);
}

static void hang_up(void)
{
    if (link_watch)
        event_free(TAKE(link_watch));
    close_at(&broker.link);
}

static void on_message(int fd, short what UNUSED, void *arg UNUSED)
{
    AUTO(message_fds_close) struct message_fds fds = {0};
    struct broker_message message;
    ssize_t len = message_receive(fd, &message, sizeof(message), &fds);

    if (len == -EAGAIN)
        return;
    if (len <= 0 && len != -EMSGSIZE)
        hang_up();
    else if (len != sizeof(message) || message.format != BROKER_FORMAT)
        give_up("the daemon is of another version");
    else if (message.type == BROKER_START && fds.count > 3 && listener_count == 0)
        start(&fds);
    else if (message.type == BROKER_ORDERS && fds.count == 1)
        obey(fds.fd[0]);
    else if (message.type == BROKER_CALL)
        broker_tell(&(struct broker_message){.type = BROKER_LISTENS}, listeners, listener_count);
    else
        give_up("the daemon's message cannot be read");
}

/* Only root can reach this socket. */
static void on_daemon(int fd, short what UNUSED, void *arg UNUSED)
{
    int link = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (link < 0)
        return;
    hang_up();
    broker.link = link;
    link_watch = must(event_new(broker.loop, link, EV_READ | EV_PERSIST, on_message, NULL));
    event_add(link_watch, NULL);
    broker_tell(&(struct broker_message){.type = BROKER_SERVES}, NULL, 0);
}

static void on_second(int fd UNUSED, short what UNUSED, void *is_due)
{
    *(bool *)is_due = true;
}

static void tick(void)
{
    static uint64_t unused_s;

    request_log_announce();
    malloc_trim(0); /* what handshakes have left */
    unused_s = loop_tick() > 0 ? 0 : unused_s + 1;
    if (unused_s >= (broker.link < 0 ? ORPHANED_SECONDS : UNUSED_SECONDS)) {
        broker_tell(&(struct broker_message){.type = BROKER_ENDS}, NULL, 0);
        _exit(STATUS_OK);
    }
}

static int restrict_self(struct error *error)
{
    static const int calls[] = {SCMP_SYS(sendmsg), SCMP_SYS(shutdown), SCMP_SYS(getpid)};
    static const int commands[] = {BPF_MAP_UPDATE_ELEM};

    return syscalls_restrict(
        &(struct syscalls){calls, COUNT(calls), commands, COUNT(commands), .is_offline = false},
        error);
}

int main(int argc, char **argv)
{
    struct error error;
    bool is_due = false;

    signal(SIGPIPE, SIG_IGN);
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_LOAD_SSL_STRINGS |
                         OPENSSL_INIT_NO_LOAD_CRYPTO_STRINGS | OPENSSL_INIT_NO_ATEXIT,
                     NULL);
    if (argc == 2 && strcmp(argv[1], "--authority") == 0)
        return authority_print_new();
    budget_start();
    broker.loop = must(event_base_new());
    if (restrict_self(&error))
        give_up(error.text);
    event_add(must(event_new(broker.loop, LINK_FD, EV_READ | EV_PERSIST, on_daemon, NULL)), NULL);
    event_add(must(event_new(broker.loop, -1, EV_PERSIST, on_second, &is_due)),
              &(struct timeval){.tv_sec = 1});
    while (event_base_loop(broker.loop, EVLOOP_ONCE) == 0) {
        uint64_t now_ns = boot_ns();

        /* Before anything is sent: a timer stands still while the host is suspended. */
        broker.now_s = now_ns / NS_PER_S;
        orders_expire(now_ns);
        if (is_due)
            tick();
        else
            loop_work();
        is_due = false;
    }
    return STATUS_FAILED;
}
