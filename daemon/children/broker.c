#include "daemon/children/broker.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/param.h>
#include <sys/un.h>

#include "base/file.h"
#include "base/message.h"
#include "base/paths.h"
#include "daemon/children/broker_cgroup.h"
#include "daemon/children/broker_requests.h"
#include "daemon/children/child.h"
#include "daemon/children/orders.h"
#include "daemon/children/recorder.h"
#include "daemon/children/renewal.h"
#include "daemon/report/events.h"
#include "loader/maps.h"
#include "protocol/broker_link.h"

#define ANSWER_NS (2 * NS_PER_S)
#define RESTART_GAP_NS (NS_PER_S / 4)
#define MESSAGES_PER_TURN 256

struct broker {
    struct dns_sockets listeners;
    struct event *waiting[BROKER_LISTENERS]; /* while it does not run */
    int link;                                /* or -1 */
    struct event *link_watch, *restart_timer, *follow_timer, *answer_timer;
    struct event *waiter; /* for its answers; or NULL */
    unsigned owed;        /* answers to orders */
    bool has_obeyed;      /* since it was started */
    bool serves;          /* it may have connections */
    uint64_t started_ns;
    struct texts files; /* of its secrets */
    uint64_t stamp;
};

static void on_wanted(int fd, short what, void *arg);

bool broker_runs(const struct sandbox *sandbox)
{
    return sandbox->broker && sandbox->broker->link >= 0;
}

static void stop_waiting(struct broker *broker)
{
    for (size_t i = 0; i < BROKER_LISTENERS; i++)
        daemon_drop_event(&broker->waiting[i]);
}

static void wait_for_connections(int fd UNUSED, short what UNUSED, void *arg)
{
    struct broker *broker = ((struct sandbox *)arg)->broker;

    stop_waiting(broker);
    for (size_t i = 0; i < broker->listeners.count; i++)
        broker->waiting[i] = daemon_watch(broker->listeners.fd[i], on_wanted, arg);
}

/* Or they would wait for a broker that cannot start. */
static void turn_away(struct sandbox *sandbox)
{
    const struct dns_sockets *listeners = &sandbox->broker->listeners;

    for (size_t i = 0; i < listeners->count; i++)
        for (int fd, count = 0; count < MESSAGES_PER_TURN &&
                                (fd = accept4(listeners->fd[i], NULL, NULL, SOCK_CLOEXEC)) >= 0;
             count++)
            close(fd);
    events_record(sandbox, &(struct log_event){.reason = REASON_BROKER_DOWN});
}

static void stop_awaiting(struct broker *broker)
{
    daemon_drop_event(&broker->answer_timer);
    if (broker->waiter)
        event_active(TAKE(broker->waiter), EV_TIMEOUT, 0);
}

/* One that has lost its link could not be told of a revoke, so it must not go on. */
static void hang_up(struct sandbox *sandbox)
{
    struct broker *broker = sandbox->broker;
    uint64_t lived = boot_ns() - broker->started_ns;

    daemon_drop_event(&broker->link_watch);
    daemon_drop_event(&broker->follow_timer);
    stop_awaiting(broker);
    close_at(&broker->link);
    broker_requests_close(sandbox);
    if (!broker->has_obeyed)
        turn_away(sandbox);
    else if (broker->serves)
        events_record(sandbox, &(struct log_event){.verdict = EVENT_FAIL,
                                                   .reason = REASON_BROKER_DOWN,
                                                   .cause = CAUSE_DIED});
    broker->serves = false;
    daemon_after(&broker->restart_timer, lived < RESTART_GAP_NS ? RESTART_GAP_NS - lived : 0,
                 wait_for_connections, sandbox);
}

/* The broker reads what its sandbox sends, so what it says here may be that sandbox's doing. */
static void take_event(struct sandbox *sandbox, const struct log_event *said)
{
    struct log_event event = {.verdict = said->verdict,
                              .reason = said->reason,
                              .cause = said->cause,
                              .protocol = PROTOCOL_TCP,
                              .has_addr = *(const uint8_t *)&said->has_addr != 0,
                              .is_opening = *(const uint8_t *)&said->is_opening != 0,
                              .aborted = *(const uint8_t *)&said->aborted != 0,
                              .is_read = *(const uint8_t *)&said->is_read != 0,
                              .port = said->port,
                              .addr = said->addr};

    memcpy(event.name, said->name, sizeof(event.name) - 1);
    memcpy(event.method, said->method, sizeof(event.method) - 1);
    memcpy(event.path, said->path, sizeof(event.path) - 1);
    /* A quarantine aborts the broker's connections too, and no server has failed in that. */
    if (event.verdict > EVENT_FAIL || event.reason >= REASON_COUNT ||
        (event.verdict == EVENT_FAIL && sandbox->is_quarantined))
        return;
    sandbox->requests_refused += event.verdict == EVENT_DENY;
    events_record(sandbox, &event);
}

static void take_listeners(struct broker *broker, struct message_fds *fds)
{
    while (broker->listeners.count < MIN(fds->count, BROKER_LISTENERS)) {
        broker->listeners.fd[broker->listeners.count] = take_fd(&fds->fd[broker->listeners.count]);
        broker->listeners.count++;
    }
}

static void read_link(struct sandbox *sandbox)
{
    struct broker *broker = sandbox->broker;

    for (int i = 0; i < MESSAGES_PER_TURN && broker_runs(sandbox); i++) {
        AUTO(message_fds_close) struct message_fds fds = {0};
        struct broker_message message;
        ssize_t len = message_receive(broker->link, &message, sizeof(message), &fds);

        if (len == -EAGAIN)
            return;
        if (len != sizeof(message) || message.format != BROKER_FORMAT) {
            hang_up(sandbox);
            return;
        }
        recorder_count_drops(sandbox, (struct drops){.count = MIN(message.dropped, UINT32_MAX)});
        if (message.type == BROKER_EVENT)
            take_event(sandbox, &message.event);
        else if (message.type == BROKER_HAS_REQUESTS)
            broker_requests_take(sandbox);
        else if (message.type == BROKER_LISTENS && broker->listeners.count == 0)
            take_listeners(broker, &fds);
        else if (message.type == BROKER_SERVES || message.type == BROKER_ENDS)
            broker->serves = message.type == BROKER_SERVES;
        bool is_answer = message.type == BROKER_OBEYS || message.type == BROKER_LISTENS;

        broker->owed -= is_answer && broker->owed > 0;
        broker->has_obeyed |= is_answer;
        if (broker->owed == 0)
            stop_awaiting(broker);
    }
}

void broker_drain(struct sandbox *sandbox)
{
    read_link(sandbox);
    broker_requests_take(sandbox);
}

static void on_link(int fd UNUSED, short what UNUSED, void *sandbox)
{
    read_link(sandbox);
}

static int tell(struct broker *broker, enum broker_message_type type, const int *fds, size_t count)
{
    struct broker_message message;

    memset(&message, 0, sizeof(message));
    message.format = BROKER_FORMAT;
    message.type = type;
    broker->owed += type == BROKER_ORDERS || type == BROKER_CALL;
    ssize_t sent = message_send(broker->link, &message, sizeof(message), fds, count);

    return sent < 0 ? (int)sent : 0;
}

static void on_no_answer(int fd UNUSED, short what UNUSED, void *arg)
{
    struct sandbox *sandbox = arg;

    broker_drain(sandbox); /* the daemon itself may have been slow */
    if (!broker_runs(sandbox) || sandbox->broker->owed == 0)
        return;
    say("%s: its broker does not answer, and is replaced", sandbox->spec.name);
    hang_up(sandbox);
}

static int give_orders(struct sandbox *sandbox);

static void on_follow(int fd UNUSED, short what UNUSED, void *arg)
{
    struct sandbox *sandbox = arg;
    struct broker *broker = sandbox->broker;

    if (orders_stamp(&broker->files) == broker->stamp)
        daemon_after(&broker->follow_timer, NS_PER_S, on_follow, sandbox);
    else if (give_orders(sandbox))
        hang_up(sandbox);
}

static int give_orders(struct sandbox *sandbox)
{
    struct broker *broker = sandbox->broker;
    /* Taken before they are read, so that a change in between is seen at the next look. */
    uint64_t stamp = orders_stamp(&broker->files);
    AUTO_FD int orders = orders_write(sandbox, &broker->files);

    broker->stamp = stamp;
    if (broker->files.count > 0)
        daemon_after(&broker->follow_timer, NS_PER_S, on_follow, sandbox);
    return orders < 0 ? orders : tell(broker, BROKER_ORDERS, &orders, 1);
}

void broker_renew(struct sandbox *sandbox)
{
    if (broker_runs(sandbox) && give_orders(sandbox))
        hang_up(sandbox);
}

void broker_update(struct sandbox *sandbox)
{
    broker_renew(sandbox);
    if (broker_runs(sandbox) && !sandbox->broker->answer_timer)
        daemon_after(&sandbox->broker->answer_timer, ANSWER_NS, on_no_answer, sandbox);
}

bool broker_await(struct sandbox *sandbox, struct event *waiter)
{
    if (!broker_runs(sandbox) || !sandbox->broker->answer_timer)
        return false;
    sandbox->broker->waiter = waiter;
    return true;
}

/* With `listener`, it first makes the socket that a new broker will listen on. */
static int connect_link(struct sandbox *sandbox, int *listener)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_FREE char *path = broker_socket_path(sandbox->config.id);
    int type = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC;
    AUTO_FD int link = socket(AF_UNIX, type, 0);

    text_copy(address.sun_path, sizeof(address.sun_path), path);
    if (listener) {
        (void)file_make_dirs(PATH_BROKERS, 0700);
        unlink(path);
        if ((*listener = socket(AF_UNIX, type, 0)) < 0 ||
            bind(*listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
            listen(*listener, 1) < 0)
            return -errno;
    }
    if (link < 0 || connect(link, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -errno;
    sandbox->broker->link = take_fd(&link);
    sandbox->broker->link_watch = daemon_watch(sandbox->broker->link, on_link, sandbox);
    sandbox->broker->owed = 0;
    return 0;
}

struct surroundings {
    int cgroup, netns;
};

static int move_in(void *context)
{
    const struct surroundings *to = context;
    int err = file_poke_at(to->cgroup, "cgroup.procs", "0");

    if (!err && (setns(to->netns, CLONE_NEWNET) < 0 || setsid() < 0))
        err = -errno;
    return err ?: file_poke_at(AT_FDCWD, "/proc/self/oom_score_adj", "0");
}

static int launch(struct sandbox *sandbox)
{
    struct broker *broker = sandbox->broker;
    AUTO_FD int cgroup = broker_cgroup_confine(sandbox);
    AUTO_FD int netns =
        sandbox->sockets.count > 0 ? netns_of_socket(sandbox->sockets.fd[0]) : -ENETDOWN;
    AUTO_FD int listener = -1;
    int err = cgroup < 0 ? cgroup : netns < 0 ? netns : connect_link(sandbox, &listener);
    struct launch how = {.argv = (char *[]){"postern-broker", sandbox->spec.name, NULL},
                         .link = listener,
                         .account = postern.child,
                         .move = move_in,
                         .context = &(struct surroundings){cgroup, netns}};
    pid_t pid = err ?: launch_program(&how);

    if (pid < 0)
        return pid;
    child_forget(pid);
    AUTO_FD int roots = orders_write_roots();
    AUTO_FD int ledger = broker_open_file(sandbox->config.id, true);
    int fds[] = {postern.kernel.purposes, roots, ledger, broker->listeners.fd[0],
                 broker->listeners.fd[1]};

    if (roots < 0 || ledger < 0)
        return roots < 0 ? roots : ledger;
    return tell(broker, BROKER_START, fds, 3 + broker->listeners.count) ?: give_orders(sandbox);
}

static void on_wanted(int fd UNUSED, short what UNUSED, void *arg)
{
    static int last_failure;
    struct sandbox *sandbox = arg;
    struct broker *broker = sandbox->broker;

    stop_waiting(broker);
    if (renewal_is_awaited(&sandbox->spec)) { /* its clients wait to be accepted meanwhile */
        daemon_after(&broker->restart_timer, RESTART_GAP_NS, wait_for_connections, sandbox);
        return;
    }
    broker->started_ns = boot_ns();
    broker->has_obeyed = false;
    int err = sandbox->damage ? -ESTALE : launch(sandbox);

    /* Once, since a sandbox can ask without end. */
    if (err && err != last_failure)
        say("%s: cannot start its broker: %s", sandbox->spec.name, strerror(-err));
    last_failure = err;
    if (err)
        hang_up(sandbox);
}

static struct broker *broker_new(void)
{
    struct broker *broker = xcalloc(1, sizeof(*broker));

    broker_count++;
    broker->link = -1;
    broker->has_obeyed = true;
    return broker;
}

void broker_take_back(struct sandbox *sandbox)
{
    if (!sandbox->spec.broker_port)
        return;
    struct broker *broker = sandbox->broker = broker_new();

    broker->listeners.port = (uint16_t)sandbox->spec.broker_port;
    bool is_there = connect_link(sandbox, NULL) == 0 && tell(broker, BROKER_CALL, NULL, 0) == 0;

    /* The loop does not run yet, and nothing else can be done without its listeners. */
    for (uint64_t now, end = boot_ns() + ANSWER_NS;
         is_there && broker_runs(sandbox) && broker->owed > 0 && (now = boot_ns()) < end;) {
        poll(&(struct pollfd){.fd = broker->link, .events = POLLIN}, 1,
             (int)((end - now) / 1000000) + 1);
        broker_drain(sandbox);
    }
    AUTO_FD int cgroup =
        broker_runs(sandbox) && broker->listeners.count > 0 ? broker_cgroup_confine(sandbox) : -1;

    if (cgroup < 0)
        hang_up(sandbox);
}

int broker_prepare(struct sandbox *sandbox, struct spec *spec, const struct ruleset *ruleset,
                   struct error *error)
{
    if (!ruleset_has(ruleset, TRAIT_WANTS_BROKER) && !sandbox->broker)
        return 0;
    if (!sandbox->broker && !descriptors_hold(sandbox_count, broker_count + 1))
        return fail(error, -ENOSPC,
                    "the descriptor limit holds no further broker beside %zu; raise the daemon's "
                    "LimitNOFILE or `ulimit -Hn`",
                    broker_count);
    struct broker *broker = sandbox->broker = sandbox->broker ?: broker_new();
    int err = orders_make_authority(spec, error);

    /* Without a network namespace to listen in, its brokered hosts are just refused. */
    if (!err && broker->listeners.count == 0 && sandbox->sockets.count > 0) {
        AUTO_FD int netns = netns_of_socket(sandbox->sockets.fd[0]);

        err = netns < 0 ? netns
                        : broker_sockets_open(netns, (uint16_t)spec->broker_port,
                                              dns_tag(sandbox->config.epoch), &broker->listeners);
        if (err)
            return fail_errno(error, err, "cannot listen for its broker");
        wait_for_connections(-1, 0, sandbox);
    }
    spec->broker_port = broker->listeners.count > 0 ? broker->listeners.port : 0;
    return err;
}

static bool is_note_of(const void *key, void *sandbox)
{
    return ((const struct number_key *)key)->high ==
           ((const struct sandbox *)sandbox)->config.epoch;
}

void broker_end(struct sandbox *sandbox)
{
    broker_drain(sandbox);
    struct broker *broker = TAKE(sandbox->broker);

    if (!broker)
        return;
    broker_requests_close(sandbox);
    stop_waiting(broker);
    stop_awaiting(broker);
    daemon_drop_event(&broker->link_watch);
    daemon_drop_event(&broker->restart_timer);
    daemon_drop_event(&broker->follow_timer);
    close_at(&broker->link);
    dns_sockets_close(&broker->listeners);
    texts_free(&broker->files);
    free(broker);
    broker_count--;
    if (!sandbox->broker_cgroup_id)
        return;
    broker_cgroups_prune();
    kernel_prune(postern.kernel.broker_notes, sizeof(struct number_key), is_note_of, sandbox);
}
