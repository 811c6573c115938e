#include "daemon/sandbox/lifecycle.h"

#include <inttypes.h>
#include <time.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "daemon/children/broker.h"
#include "daemon/children/resolver.h"
#include "daemon/report/changes.h"
#include "daemon/report/events.h"
#include "daemon/report/ring.h"
#include "daemon/sandbox/changing.h"
#include "daemon/sandbox/holds.h"
#include "daemon/sandbox/meters.h"
#include "daemon/sandbox/quarantine.h"
#include "daemon/sandbox/saving.h"
#include "daemon/sandbox/state.h"
#include "daemon/settings.h"
#include "loader/hooks.h"
#include "loader/maps.h"

int lifecycle_check_weak(const struct spec *spec, const struct texts *weaknesses,
                         struct error *error)
{
    AUTO(config_free) struct config config = {0};
    AUTO_FREE char *causes = NULL;

    if (weaknesses->count == 0 || spec->consent == CONSENT_GIVEN)
        return 0;
    if (settings_read(&config, error))
        return -EINVAL;
    /* What was attached when `mark` was the default must not be cut off by its next restart. */
    if (config.weak ? config_says(config.weak, "mark")
                    : spec->is_again && spec->consent == CONSENT_UNASKED)
        return 0;
    ARRAY_EACH (cause, weaknesses) {
        text_append(&causes, weaknesses->count > 1 ? "\n  " : " ");
        text_append(&causes, *cause);
    }
    return fail(
        error, -EPERM,
        "%s was not confined, since it could get past its policy (%s`weak = mark` accepts that):%s",
        spec->name ?: "it", spec->consent == CONSENT_WITHHELD ? "--weak or " : "", causes);
}

static bool is_inside(const char *path, const char *outer)
{
    size_t len = strlen(outer);

    return strncmp(path, outer, len) == 0 && (path[len] == '/' || path[len] == '\0');
}

/* A socket has one mark, so it cannot answer to two policies. */
static int check_place(const char *path, struct error *error)
{
    AUTO_FD int own = cgroup_open_of_pid(getpid());
    AUTO_FREE char *own_path = NULL;
    const struct sandbox *other = sandbox_overlapping(path);

    if (strcmp(path, cgroup_mount()) == 0 || !is_inside(path, cgroup_mount()))
        return fail(error, -EPERM, "%s is the root cgroup, which is the whole host", path);
    if (own >= 0 && cgroup_path(own, &own_path) == 0 && is_inside(own_path, path))
        return fail(error, -EPERM, "the cgroup %s holds the daemon itself", path);
    if (other && strcmp(path, other->path) == 0)
        return fail(error, -EEXIST,
                    "it is confined already, as '%s'; `postern update` replaces its policy",
                    other->spec.name);
    if (other)
        return fail(error, -EEXIST,
                    "the cgroup %s overlaps the sandbox '%s'; sandboxes do not nest", path,
                    other->spec.name);
    return 0;
}

static int choose_name(struct spec *spec, struct error *error)
{
    if (!sandbox_name_is_valid(spec->name))
        return fail(error, -EINVAL,
                    "a sandbox's name takes up to %d letters, digits, '_', '.' and "
                    "'-', and begins with a letter or digit",
                    SANDBOX_NAME_MAX);
    if (sandbox_by_name(spec->name) && (spec->kind->renames_on_clash || spec->is_again)) {
        AUTO_FREE char *wanted = spec->name;

        spec->name = xasprintf("%.100s-%" PRIu64, wanted, spec->cgroup_id);
    }
    if (sandbox_by_name(spec->name))
        return fail(error, -EEXIST, "a sandbox named '%s' exists; choose another --name",
                    spec->name);
    return 0;
}

static uint64_t host_cookie(void)
{
    static uint64_t cookie;
    AUTO_FD int netns = cookie ? -1 : file_open_netns(0);

    if (!cookie && netns_cookie(netns, &cookie))
        abort();
    return cookie;
}

int lifecycle_prepare(struct sandbox *sandbox, int netns, uint16_t dns_port, struct error *error)
{
    struct sandbox_config *config = &sandbox->config;

    config->epoch = (uint32_t)sandbox->spec.epoch;
    config->netns_cookie = sandbox->spec.netns_cookie;
    config->host_netns_cookie = host_cookie();
    config->own_netns = sandbox->spec.own_netns;
    config->events_per_second = postern.config.events_per_second;
    int err = kernel_add_tally(&postern.kernel, config->id);

    if (err)
        return fail_errno(error, err, "cannot add the sandbox's counters");
    err = netns < 0 ? 0
                    : dns_sockets_open(netns, dns_port, dns_tag(config->epoch), &sandbox->sockets);
    if (err)
        return fail_errno(error, err, "cannot open DNS sockets in the network namespace");
    config->dns_port = netns < 0 ? dns_port : sandbox->sockets.port;
    sandbox->spec.dns_port = config->dns_port;
    return 0;
}

/* One that has restarted runs whether or not it is accepted, and is better off with its policy. */
static int guard(struct sandbox *sandbox, struct error *error)
{
    guards_list_tap_drivers();
    guards_raise(sandbox);
    holds_prepare(sandbox);
    AUTO(texts_free) struct texts weaknesses = sandbox_weaknesses(sandbox);

    return sandbox->spec.is_again ? 0 : lifecycle_check_weak(&sandbox->spec, &weaknesses, error);
}

/* The state is stored before the kernel is told, so that the next daemon can finish this. */
static int confine(struct sandbox *sandbox, int cgroup, int netns, struct error *error)
{
    int err = lifecycle_prepare(sandbox, netns, 0, error);

    if (err || (err = guard(sandbox, error)) || (err = watch_add(sandbox, error)) ||
        (err = broker_prepare(sandbox, &sandbox->spec, sandbox->rules.ruleset, error)) ||
        (err = state_save(sandbox->config.id, &sandbox->spec, &sandbox->rules, error)))
        return err;
    return rules_enforce(sandbox, cgroup, error);
}

static int check_room(const char *path, struct spec *spec, struct error *error)
{
    int err = check_place(path, error) ?: choose_name(spec, error);

    if (!err && (sandbox_count >= postern.config.dns.max_sandboxes ||
                 !descriptors_hold(sandbox_count + 1, broker_count)))
        return fail(error, -ENOSPC,
                    "there are %zu sandboxes, the most that max-sandboxes and the "
                    "descriptor limit allow",
                    sandbox_count);
    return err;
}

int lifecycle_attach(struct spec *spec, struct rules *rules, int netns, struct sandbox **made,
                     struct error *error)
{
    uint64_t id = spec->cgroup_id;
    AUTO_FD int cgroup = cgroup_open_by_id(id);
    AUTO_FREE char *path = NULL;
    int err = cgroup < 0 ? cgroup : cgroup_path(cgroup, &path);

    if (err)
        return fail_errno(error, err, "cannot open the cgroup");
    if (check_room(path, spec, error)) { /* those in its way may have ended */
        lifecycle_catch_up(NULL);
        if ((err = check_room(path, spec, error)))
            return err;
    }
    if (spec->kind->needs_loopback && spec->own_netns)
        netns_raise_loopback(netns);
    quarantine_orders_prune(); /* one for a container that is gone must not meet its id again */
    spec->started = (uint64_t)time(NULL);
    spec->epoch = sandbox_new_epoch();
    struct sandbox *sandbox = sandbox_enlist(id, spec, path);

    sandbox->rules = *rules;
    *rules = (struct rules){0};
    sandbox->sweeping.is_swept = sandbox->spec.is_fresh;
    quarantine_decide(sandbox);
    if ((err = confine(sandbox, cgroup, netns, error))) {
        hooks_detach(&postern.kernel, cgroup, id);
        lifecycle_end(sandbox);
        holds_review();
        return err;
    }
    holds_pass(sandbox);
    events_begin(sandbox);
    change_watch_deadline(sandbox);
    meters_review(sandbox);
    saving_resume();
    resolver_add(sandbox);
    *made = sandbox;
    return 0;
}

int lifecycle_detach(struct sandbox *sandbox, struct client *client, struct error *error)
{
    saving_catch_up(sandbox, boot_ns());
    AUTO_FD int cgroup = cgroup_open_by_id(sandbox->config.id);
    int err = cgroup < 0 ? cgroup : hooks_detach(&postern.kernel, cgroup, sandbox->config.id);

    if (err && err != -ESTALE)
        return fail_errno(error, err, "cannot detach from '%s'", sandbox->spec.name);
    changes_record(client, sandbox, "detach", NULL);
    lifecycle_end(sandbox);
    return 0;
}

static void on_removed(void *sandbox)
{
    sandbox_discard(sandbox);
}

void lifecycle_end(struct sandbox *sandbox)
{
    broker_end(sandbox);
    ring_drain();
    events_log_drops(sandbox);
    saving_close(sandbox->config.id, &sandbox->spec, sandbox->damage ? NULL : &sandbox->rules);
    state_remove(sandbox->config.id);
    guards_lower(sandbox);
    aborts_end(sandbox);
    kernel_remove_tally(&postern.kernel, sandbox->config.id);
    sandbox_unlist(sandbox);
    watch_remove(sandbox);
    resolver_remove(sandbox, on_removed, sandbox);
}

static bool end_one_gone(const struct spec *related)
{
    struct sandbox *sandbox = watch_find_gone(related);

    if (sandbox) {
        if (sandbox->broker_cgroup_id) /* the broker's connections may still be open */
            saving_catch_up(sandbox, boot_ns());
        changes_record(NULL, sandbox, "end", NULL);
        lifecycle_end(sandbox);
    }
    return sandbox;
}

static struct event *clearing_timer;

/*
 * One at a time, and then a rest of three times as long, so that hundreds which end together hold
 * up nobody. A neighbour's request needs several turns of the loop, and a CPU for its compiler.
 */
static void clear_away(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    uint64_t start_ns = boot_ns();

    daemon_drop_event(&clearing_timer);
    if (end_one_gone(NULL))
        daemon_after(&clearing_timer, 3 * (boot_ns() - start_ns), clear_away, NULL);
}

static void on_notices(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    if (watch_read_notices() && !clearing_timer)
        daemon_after(&clearing_timer, 0, clear_away, NULL);
}

void lifecycle_catch_up(const struct spec *related)
{
    while (watch_read_notices())
        daemon_after(&clearing_timer, 0, clear_away, NULL);
    while (end_one_gone(related))
        continue;
}

int lifecycle_start(struct error *error)
{
    int notices = watch_open(error);

    if (notices >= 0)
        daemon_watch(notices, on_notices, NULL);
    return notices < 0 ? notices : 0;
}
