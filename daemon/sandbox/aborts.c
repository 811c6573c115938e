#include "daemon/sandbox/aborts.h"

#include <sys/param.h>

#include "base/file.h"
#include "daemon/children/resolver.h"
#include "daemon/report/events.h"
#include "daemon/sandbox/meters.h"
#include "loader/connections.h"
#include "loader/maps.h"

#define SWEEP_GAP_MIN_NS 20000000ULL
#define SWEEP_GAP_MAX_NS 750000000ULL /* for each network namespace */
/* A sandbox can make refused connections as fast as they are aborted. */
#define ROUNDS_MAX 256
/* After so many in a row, a sandbox waits in line with the others that keep asking. */
#define PROMPT_SWEEPS 8
/* Each gets one part in this many of the daemon's time. */
#define SANDBOX_SHARE 50
#define LINE_SHARE 16
#define RESTART_SHARE 2

static TAILQ_HEAD(, sandbox) line = TAILQ_HEAD_INITIALIZER(line);
static struct event *line_timer;
static uint64_t total;

uint64_t aborts_total(void)
{
    return total;
}

static bool owns_cgroup(const struct sandbox_config *config, uint64_t cgroup_id)
{
    struct sandbox *holder = NULL;

    return sandbox_holding_id(cgroup_id, &holder) == 0 && holder && holder->config.id == config->id;
}

/* Its threads are gone through only where there is a sign that it uses other namespaces. */
void aborts_find_namespaces(struct sandbox *sandbox, struct namespaces *namespaces)
{
    struct tally tally = kernel_tally(&postern.kernel, sandbox->config.id);
    bool has_used_others = false;

    if (sandbox->sockets.count > 0)
        namespaces_add(namespaces, netns_of_socket(sandbox->sockets.fd[0]));
    for (size_t i = 0; i < TALLY_NETNS; i++) {
        has_used_others |= tally.other_netns[i] != 0;
        if (tally.other_netns[i] == sandbox->config.host_netns_cookie)
            namespaces_add(namespaces, file_open_netns(0));
    }
    if (!has_used_others && sandbox->sweeping.is_swept && !sandbox->sweeping.has_many_netns)
        return;
    namespaces->omits_inner = sandbox->config.flags & CONFIG_NESTS;
    namespaces_add_threads(namespaces, sandbox->config.id);
    sandbox->sweeping.has_many_netns |= namespaces->count > 1;
    for (size_t i = 0; i < TALLY_NETNS; i++)
        namespaces->is_partial |=
            tally.other_netns[i] && !namespaces_has(namespaces, tally.other_netns[i]);
}

static struct sweep plan_sweep(const struct sandbox *sandbox, const struct open_netns *netns,
                               const struct ruleset *before)
{
    const struct sandbox_config *config = &sandbox->config;
    bool is_first = netns->cookie == config->netns_cookie;

    return (struct sweep){
        .kernel = &postern.kernel,
        .config = config,
        .ruleset = sandbox->rules.ruleset,
        .broker_cgroup_id = sandbox->broker_cgroup_id,
        .has_dns_socket = is_first,
        .owns_netns = is_first ? config->own_netns : netns->cookie != config->host_netns_cookie,
        .before = before,
        .all_udp = !sandbox->sweeping.is_swept || sandbox->is_quarantined,
        .is_renewal = sandbox->is_restored && !before,
        .spent = meters_review(sandbox),
        .owns_cgroup = owns_cgroup,
    };
}

/* Returns whether there may be more to abort. */
static bool abort_victims(struct sandbox *sandbox, struct sweep sweep, int diag,
                          struct swept *swept)
{
    uint64_t aborted = 0;
    int err = sweep_find(&sweep, diag);

    ARRAY_EACH (victim, &sweep.victims) {
        int outcome = victim->is_older && sandbox->sweeping.is_priming
                          ? -ENOENT
                          : diag_abort(diag, &victim->socket);

        if (outcome == 0 && !victim->is_reported)
            events_record(sandbox, &victim->event);
        aborted += outcome == 0;
        err = outcome && outcome != -ENOENT ? outcome : err;
    }
    free(sweep.victims.at);
    swept->aborted += aborted;
    swept->err = err ? err : swept->err;
    return sweep.victims.count == SWEEP_VICTIMS_MAX && aborted > 0;
}

/* Returns whether it got to the end. */
static bool sweep_netns(struct sandbox *sandbox, const struct open_netns *netns,
                        const struct ruleset *before, struct swept *swept)
{
    AUTO_FD int diag = diag_open(netns->fd);
    /* An edit's caller waits for all of them. The sandbox itself gets one round at a time. */
    int rounds = before || !sandbox->sweeping.is_swept ? ROUNDS_MAX : 1;

    if (diag < 0)
        swept->err = diag;
    while (diag >= 0 && abort_victims(sandbox, plan_sweep(sandbox, netns, before), diag, swept))
        if (--rounds == 0)
            return false;
    return true;
}

struct swept aborts_sweep(struct sandbox *sandbox, const struct ruleset *before)
{
    static int last_failure;
    AUTO(namespaces_close) struct namespaces namespaces = {0};
    struct swept swept = {0};
    bool is_done = true;

    if (sandbox->damage && !sandbox->is_quarantined) /* its policy is not known */
        return swept;
    aborts_find_namespaces(sandbox, &namespaces);
    for (size_t i = 0; i < namespaces.count; i++)
        is_done &= sweep_netns(sandbox, &namespaces.at[i], before, &swept);
    swept.is_partial = namespaces.is_partial;
    swept.netns_count = namespaces.count;
    sandbox->sweeping.aborted += swept.aborted;
    total += swept.aborted;
    sandbox->sweeping.is_swept =
        !swept.err && !sandbox->sweeping.is_priming && (is_done || !before);
    if (!is_done)
        aborts_sweep_soon(sandbox);
    /* Once, since a sandbox can ask for sweeps without end. */
    if (swept.err && swept.err != last_failure)
        say("%s: cannot abort refused connections, which only stall: %s", sandbox->spec.name,
            strerror(-swept.err));
    last_failure = swept.err ? swept.err : last_failure;
    return swept;
}

static void on_sweep_due(int fd UNUSED, short what UNUSED, void *arg)
{
    struct sandbox *sandbox = arg;
    uint64_t start = boot_ns();

    daemon_drop_event(&sandbox->sweeping.timer);
    size_t netns_count = aborts_sweep(sandbox, NULL).netns_count;
    uint64_t gap = SWEEP_GAP_MIN_NS + (boot_ns() - start) * SANDBOX_SHARE;

    sandbox->sweeping.next_ns = start + MIN(gap, SWEEP_GAP_MAX_NS * MAX(netns_count, 1));
}

void aborts_end(struct sandbox *sandbox)
{
    daemon_drop_event(&sandbox->sweeping.timer);
    if (sandbox->sweeping.is_in_line)
        TAILQ_REMOVE(&line, sandbox, sweeping.link);
    sandbox->sweeping.is_in_line = false;
}

static void serve_line(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    struct sandbox *sandbox = TAILQ_FIRST(&line);
    uint64_t start = boot_ns();

    if (!sandbox) {
        daemon_drop_event(&line_timer);
        return;
    }
    bool keeps_asking = sandbox->sweeping.is_swept;

    aborts_end(sandbox);
    if (keeps_asking) /* its wait in the line earns it no prompt sweep */
        sandbox->sweeping.prompt.empty_ns = start;
    aborts_sweep(sandbox, NULL);
    uint64_t gap = (boot_ns() - start) * (keeps_asking ? LINE_SHARE : RESTART_SHARE);

    daemon_after(&line_timer, MIN(gap, SWEEP_GAP_MAX_NS), serve_line, NULL);
}

void aborts_sweep_in_turn(struct sandbox *sandbox)
{
    if (!sandbox->sweeping.is_in_line)
        TAILQ_INSERT_TAIL(&line, sandbox, sweeping.link);
    sandbox->sweeping.is_in_line = true;
    if (!line_timer)
        daemon_after(&line_timer, 0, serve_line, NULL);
}

void aborts_sweep_soon(struct sandbox *sandbox)
{
    struct sweeping *sweeping = &sandbox->sweeping;
    uint64_t now = boot_ns();

    if (sweeping->timer || (sweeping->is_in_line && sweeping->is_swept))
        return;
    if (bucket_take(&sweeping->prompt, 1, PROMPT_SWEEPS))
        daemon_after(&sweeping->timer, sweeping->next_ns > now ? sweeping->next_ns - now : 0,
                     on_sweep_due, sandbox);
    else
        aborts_sweep_in_turn(sandbox);
}

struct priming {
    uint64_t id;
    done_fn *done;
    void *arg;
};

static void on_primed(void *arg)
{
    AUTO_FREE struct priming *priming = arg;
    struct sandbox *sandbox = sandbox_by_id(priming->id);

    if (sandbox) {
        sandbox->sweeping.is_priming = false;
        aborts_sweep(sandbox, NULL);
    }
    priming->done(priming->arg);
}

struct peers ARRAY(struct addr);

static int add_refused_peers(const struct sandbox *sandbox, const struct open_netns *netns,
                             struct peers *peers)
{
    AUTO_FD int diag = diag_open(netns->fd);
    struct sweep sweep = plan_sweep(sandbox, netns, NULL);
    int err = diag < 0 ? diag : sweep_find(&sweep, diag);

    ARRAY_EACH (victim, &sweep.victims)
        ARRAY_ADD(peers, victim->socket.peer.addr);
    free(sweep.victims.at);
    return err;
}

void aborts_sweep_older(struct sandbox *sandbox, done_fn *done, void *arg)
{
    AUTO(namespaces_close) struct namespaces namespaces = {0};
    struct peers peers = {0};
    bool has_failed = false;

    aborts_find_namespaces(sandbox, &namespaces);
    for (size_t i = 0; i < namespaces.count; i++)
        has_failed |= add_refused_peers(sandbox, &namespaces.at[i], &peers) != 0;
    if (!has_failed && peers.count == 0) {
        sandbox->sweeping.is_swept = true;
        done(arg);
        return;
    }
    struct priming *priming = xcalloc(1, sizeof(*priming));

    *priming = (struct priming){sandbox->config.id, done, arg};
    sandbox->sweeping.is_priming = true;
    resolver_prime(sandbox, peers.at, peers.count, on_primed, priming);
    free(peers.at);
}
