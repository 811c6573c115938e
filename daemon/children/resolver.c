#include "daemon/children/resolver.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/message.h"
#include "daemon/children/child.h"
#include "daemon/children/dns_route.h"
#include "daemon/host.h"
#include "daemon/report/events.h"

#define SEND_TIMEOUT_S 2
#define DONE_TIMEOUT_NS (4 * NS_PER_S)
#define RESTART_GAP_NS 100000000ULL
#define MESSAGES_PER_TURN 256
/* Events wait here while the daemon is busy. The default holds less than one sandbox may send. */
#define EVENT_BUFFER_BYTES (2 << 20)

struct waiter {
    TAILQ_ENTRY(waiter) link;
    uint32_t serial;
    struct event *timer;
    done_fn *done;
    void *arg;
};

static void on_resolver_exit(int status);

static struct {
    struct child child;
    int link, counters;
    struct event *link_watch, *restart_timer;
    uint64_t started_ns, restarts;
    uint32_t last_serial;
    TAILQ_HEAD(, waiter) waiters;
} state = {.child.on_exit = on_resolver_exit,
           .link = -1,
           .waiters = TAILQ_HEAD_INITIALIZER(state.waiters)};

static void hang_up(void)
{
    daemon_drop_event(&state.link_watch);
    close_at(&state.link);
    child_kill(&state.child);
}

static bool tell(const struct link_message *message, const int *fds, size_t fd_count)
{
    ssize_t sent =
        state.link < 0 ? 0 : message_send(state.link, message, sizeof(*message), fds, fd_count);

    if (sent < 0 && sent != -EPIPE && sent != -ECONNRESET)
        say("replacing the resolver, which takes no message: %s", strerror((int)-sent));
    if (sent < 0)
        hang_up();
    return sent > 0;
}

static void finish(int fd UNUSED, short what UNUSED, void *arg)
{
    AUTO_FREE struct waiter *waiter = arg;

    TAILQ_REMOVE(&state.waiters, waiter, link);
    daemon_drop_event(&waiter->timer);
    waiter->done(waiter->arg);
}

/* `done` always comes from the event loop, never from inside this call. */
static void ask(struct link_message message, int fd, done_fn *done, void *arg)
{
    if (done)
        message.serial = state.last_serial = state.last_serial % UINT32_MAX + 1;
    bool sent = tell(&message, &fd, fd != -1);

    if (!done)
        return;
    struct waiter *waiter = xcalloc(1, sizeof(*waiter));

    *waiter = (struct waiter){.serial = message.serial, .done = done, .arg = arg};
    TAILQ_INSERT_TAIL(&state.waiters, waiter, link);
    daemon_after(&waiter->timer, sent ? DONE_TIMEOUT_NS : 0, finish, waiter);
}

/* A failure gives a descriptor that cannot be sent, which replaces the resolver. */
static int describe_policy(const struct sandbox *sandbox, struct link_message *message)
{
    message->policy = sandbox->rules.ruleset->serial;
    message->is_quarantined = sandbox->is_quarantined;
    return ruleset_file(sandbox->rules.ruleset);
}

static struct link_message about(enum link_type type, const struct sandbox *sandbox)
{
    struct link_message message;

    memset(&message, 0, sizeof(message));
    message.type = type;
    message.sandbox = sandbox ? sandbox->config.id : 0;
    return message;
}

void resolver_add(const struct sandbox *sandbox)
{
    if (sandbox->sockets.count == 0) {
        ask(about(LINK_KEEP, sandbox), -1, NULL, NULL);
        return;
    }
    struct link_message message = about(LINK_ADD, sandbox);
    AUTO_FD int policy = describe_policy(sandbox, &message);
    AUTO_FD int inside = dns_route_of(sandbox, &message.route);
    int fds[1 + LINK_SOCKETS_MAX] = {policy};

    message.slot = sandbox->slot;
    message.events_per_second = postern.config.events_per_second;
    memcpy(fds + 1, sandbox->sockets.fd, sizeof(sandbox->sockets.fd));
    fds[1 + sandbox->sockets.count] = inside;
    tell(&message, fds, 1 + sandbox->sockets.count + (inside >= 0));
}

void resolver_set_policy(const struct sandbox *sandbox, done_fn *done, void *arg)
{
    struct link_message message = about(LINK_POLICY, sandbox);
    AUTO_FD int policy = describe_policy(sandbox, &message);

    ask(message, policy, done, arg);
}

void resolver_remove(const struct sandbox *sandbox, done_fn *done, void *arg)
{
    ask(about(LINK_REMOVE, sandbox), -1, done, arg);
}

void resolver_prime(const struct sandbox *sandbox, const struct addr *peers, size_t count,
                    done_fn *done, void *arg)
{
    AUTO_FD int fd = file_in_memory(peers, count * sizeof(*peers));

    ask(about(LINK_PRIME, sandbox), fd, done, arg);
}

void resolver_sync(done_fn *done, void *arg)
{
    ask(about(LINK_SYNC, NULL), -1, done, arg);
}

void resolver_drop_others(void)
{
    ask(about(LINK_RESTORED, NULL), -1, NULL, NULL);
}

void resolver_send_upstreams(void)
{
    struct link_message message = about(LINK_UPSTREAMS, NULL);

    message.upstreams.count = (uint32_t)host_upstreams()->count;
    memcpy(message.upstreams.servers, host_upstreams()->at, sizeof(message.upstreams.servers));
    ask(message, -1, NULL, NULL);
}

void resolver_send_host_addresses(int file)
{
    ask(about(LINK_HOST_ADDRESSES, NULL), file, NULL, NULL);
}

uint64_t resolver_restarts(void)
{
    return state.restarts;
}

/* The resolver reads what sandboxes send, so what it says here may be a sandbox's doing. */
static void on_resolver_event(const struct link_message *message)
{
    struct sandbox *sandbox = sandbox_for_event(message->sandbox);
    const struct log_event *said = &message->event;
    struct log_event event = {.verdict = said->verdict,
                              .reason = said->reason,
                              .guard = said->guard,
                              .has_addr = *(const uint8_t *)&said->has_addr != 0,
                              .is_lookup = true,
                              .addr = said->addr};

    memcpy(event.name, said->name, NAME_LEN_MAX);
    if (sandbox && event.verdict <= EVENT_FAIL && event.reason < REASON_COUNT &&
        event.guard <= GUARD_SPECIAL)
        events_record(sandbox, &event);
}

static void on_done(const struct link_message *message)
{
    struct waiter *waiter;

    TAILQ_FOREACH (waiter, &state.waiters, link) {
        if (waiter->serial == message->serial) {
            finish(-1, 0, waiter);
            return;
        }
    }
}

static void on_link(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    struct link_message message;

    for (int i = 0; i < MESSAGES_PER_TURN && state.link >= 0; i++) {
        ssize_t len = recv(state.link, &message, sizeof(message), MSG_DONTWAIT | MSG_TRUNC);

        if (len < 0 && errno == EAGAIN)
            return;
        uint32_t type = len == sizeof(message) ? message.type : 0;

        if (type == LINK_DONE)
            on_done(&message);
        else if (type == LINK_EVENT)
            on_resolver_event(&message);
        else
            hang_up();
    }
}

static int launch(void)
{
    struct timeval timeout = {.tv_sec = SEND_TIMEOUT_S};
    struct link_message start = about(LINK_START, NULL);
    int pair[2];

    state.started_ns = boot_ns();
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    AUTO_FD int ours = pair[0];
    AUTO_FD int theirs = pair[1];
    /* Without these, it would let a listed name lead to the host. */
    AUTO_FD int addresses = host_addresses();

    if (addresses < 0)
        return addresses;
    struct launch how = {
        .argv = (char *[]){"postern-resolver", NULL}, .link = theirs, .account = postern.child};

    /* Without it more events are dropped, and counted. */
    setsockopt(theirs, SOL_SOCKET, SO_SNDBUFFORCE, &(int){EVENT_BUFFER_BYTES}, sizeof(int));
    int err = setsockopt(ours, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0
                  ? -errno
                  : child_watch(&state.child, launch_program(&how));

    if (err)
        return err;
    close_at(&theirs);
    state.link = take_fd(&ours);
    state.link_watch = daemon_watch(state.link, on_link, NULL);
    start.limits = postern.config.dns;
    start.limits.max_sandboxes = postern.slot_count;
    tell(&start, (int[]){postern.kernel.grants, postern.kernel.names, state.counters}, 3);
    resolver_send_upstreams();
    resolver_send_host_addresses(addresses);
    return 0;
}

static void relaunch(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    const struct sandbox *sandbox;
    int err = launch();

    if (err) {
        say("cannot start the resolver: %s", strerror(-err));
        daemon_after(&state.restart_timer, NS_PER_S, relaunch, NULL);
        return;
    }
    state.restarts++;
    TAILQ_FOREACH (sandbox, &sandboxes, link)
        resolver_add(sandbox);
    resolver_drop_others();
}

static void on_resolver_exit(int status)
{
    uint64_t lived = boot_ns() - state.started_ns;
    struct waiter *waiter;

    say("the resolver ended with %s %d; starting another", WIFEXITED(status) ? "status" : "signal",
        WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    hang_up();
    TAILQ_FOREACH (waiter, &state.waiters, link)
        daemon_after(&waiter->timer, 0, finish, waiter);
    daemon_after(&state.restart_timer,
                 WIFEXITED(status)        ? NS_PER_S
                 : lived < RESTART_GAP_NS ? RESTART_GAP_NS
                                          : 0,
                 relaunch, NULL);
}

static int choose_user(struct error *error)
{
    const char *name = postern.config.resolver_user;
    const struct passwd *user = name ? getpwnam(name) : NULL;
    uint64_t id = 0;

    if (name && !user && parse_number(name, UINT32_MAX - 1, &id))
        return fail(error, -EINVAL, "resolver-user: no user '%s'", name);
    postern.child = user   ? (struct account){user->pw_uid, user->pw_gid}
                    : name ? (struct account){(uid_t)id, (gid_t)id}
                           : account_find("postern", ID_OF_RESOLVER);
    if (postern.child.uid == 0 || postern.child.gid == 0)
        return fail(error, -EINVAL, "resolver-user: the resolver must not run as root");
    return 0;
}

/* Sealed, since a resolver that shrank the file could crash the daemon. */
static int share_counters(void)
{
    size_t size =
        sizeof(struct dns_counters) + postern.slot_count * sizeof(struct dns_sandbox_counters);

    state.counters = memfd_create("postern-counters", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (state.counters < 0 || ftruncate(state.counters, (off_t)size) < 0 ||
        fcntl(state.counters, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return -errno;
    postern.counters = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, state.counters, 0);
    return postern.counters == MAP_FAILED ? -errno : 0;
}

int resolver_start(struct error *error)
{
    int err = choose_user(error);

    if (!err && ((err = share_counters()) || (err = launch())))
        return fail_errno(error, err, "cannot start postern-resolver");
    return err;
}
