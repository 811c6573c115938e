#include "daemon/sandbox/restore.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "daemon/children/broker.h"
#include "daemon/children/broker_cgroup.h"
#include "daemon/children/broker_requests.h"
#include "daemon/children/resolver.h"
#include "daemon/sandbox/aborts.h"
#include "daemon/sandbox/changing.h"
#include "daemon/sandbox/compiling.h"
#include "daemon/sandbox/guards.h"
#include "daemon/sandbox/holds.h"
#include "daemon/sandbox/kept.h"
#include "daemon/sandbox/lifecycle.h"
#include "daemon/sandbox/quarantine.h"
#include "daemon/sandbox/rules.h"
#include "daemon/sandbox/rulesets.h"
#include "daemon/sandbox/saving.h"
#include "daemon/sandbox/state.h"
#include "daemon/sandbox/watch.h"
#include "loader/hooks.h"
#include "loader/maps.h"

/* In all: the last daemon's resolver may hold the ports a little longer than it lived. */
#define PORT_WAITS_MAX 100
#define PORT_WAIT_US 5000

struct netns_search {
    uint64_t cookie;
    int found;
};

/* Takes over `netns`. */
static bool try_netns(struct netns_search *search, int netns)
{
    AUTO_FD int fd = netns;
    uint64_t cookie = 0;

    if (fd >= 0 && netns_cookie(fd, &cookie) == 0 && cookie == search->cookie)
        search->found = take_fd(&fd);
    return search->found >= 0;
}

static int try_pid(pid_t pid, void *arg)
{
    return try_netns(arg, file_open_netns(pid));
}

/* The cookie decides: a path or a process may lead to another namespace by now. */
static int find_netns(const struct spec *spec, int cgroup)
{
    struct netns_search search = {spec->netns_cookie, -1};
    const char *path = spec->netns_path;

    if (!spec->own_netns && (try_pid(0, &search) || try_pid(1, &search)))
        return search.found;
    if (!path || !try_netns(&search, open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)))
        cgroup_each_pid(cgroup, try_pid, &search);
    return search.found;
}

/* The old port, if at all possible: connected sockets are still using it. */
static int prepare(struct sandbox *sandbox, int cgroup, struct error *error)
{
    static unsigned waits;
    AUTO_FD int netns = find_netns(&sandbox->spec, cgroup);
    uint16_t port = (uint16_t)sandbox->spec.dns_port;
    int err = lifecycle_prepare(sandbox, netns, port, error);

    if (netns < 0)
        say("%s: its network namespace is gone, so it has no DNS", sandbox->spec.name);
    for (; err == -EADDRINUSE && waits < PORT_WAITS_MAX; waits++) {
        usleep(PORT_WAIT_US);
        err = lifecycle_prepare(sandbox, netns, port, error);
    }
    return err == -EADDRINUSE ? lifecycle_prepare(sandbox, netns, 0, error) : err;
}

/* The file in its older form stays until the new one is stored, and so must the files beside it. */
static bool has_unconverted;

/* For state that an earlier release stored. */
static int recompile(uint64_t id, struct spec *spec, struct rules *rules, struct error *error)
{
    int err = compiling_renew(spec, rules, error);

    has_unconverted |= err || state_save(id, spec, rules, error);
    return err;
}

static int take_back(struct sandbox *sandbox, struct error *error)
{
    struct sandbox_config live;
    int err = sandbox->rules.ruleset != &ruleset_of_nothing
                  ? 0
                  : recompile(sandbox->config.id, &sandbox->spec, &sandbox->rules, error);

    if (err || hooks_read_config(&postern.kernel, sandbox->config.id, &live))
        return err;
    /* It never had these maps' programs, so it would not see the grants of any answer. */
    AUTO_FD int cgroup = cgroup_open_by_id(sandbox->config.id);

    if (cgroup < 0)
        return fail_errno(error, cgroup, "cannot open its cgroup");
    return kernel_load(&postern.kernel, error) ?: rules_enforce(sandbox, cgroup, error);
}

/* Its files stay on the disk, for a daemon that may be able to read them. */
static void mark_damaged(struct sandbox *sandbox, const char *why)
{
    sandbox->damage = xstrdup(why);
    dns_sockets_close(&sandbox->sockets);
}

static void close_ended(uint64_t id)
{
    AUTO_SPEC struct spec spec = {0};
    AUTO(rules_release) struct rules rules = {0};
    struct error error;
    int err = state_load(id, &spec, &rules, &error);

    if (!err && !rules.ruleset)
        err = recompile(id, &spec, &rules, &error);
    if (sandbox_name_is_valid(spec.name) && spec.broker_port)
        broker_requests_close(&(struct sandbox){.config.id = id, .spec = spec});
    if (sandbox_name_is_valid(spec.name))
        saving_close(id, &spec, err ? NULL : &rules);
    state_remove(id);
}

/* Opens its DNS sockets first, so that queries wait there while others are being taken back. */
static void restore_one(uint64_t id)
{
    AUTO_FD int cgroup = cgroup_open_by_id(id);
    AUTO_SPEC struct spec spec = {0};
    AUTO_FREE char *path = NULL;
    AUTO_FREE char *fallback = xasprintf("cgroup-%" PRIu64, id);
    struct rules rules = {0};
    struct sandbox_config live;
    struct error error;

    if (cgroup == -ESTALE) {
        close_ended(id);
        return;
    }
    if (cgroup < 0 || cgroup_path(cgroup, &path)) {
        say("cannot open %s, which stays enforced as it was", fallback);
        has_unconverted = true;
        return;
    }
    int err = state_load(id, &spec, &rules, &error);
    uint64_t old_port = spec.dns_port;

    if (hooks_read_config(&postern.kernel, id, &live) && (live.flags & CONFIG_UNSAVED))
        err = fail(&error, -ESTALE, "an edit that narrowed its policy could not be stored");
    if (!sandbox_name_is_valid(spec.name) || sandbox_by_name(spec.name))
        spec_set(&spec.name, fallback);
    struct sandbox *sandbox = sandbox_enlist(id, &spec, path);

    sandbox->is_restored = true;
    quarantine_decide(sandbox);
    sandbox->rules = rules;
    sandbox->rules.ruleset = rules.ruleset ?: &ruleset_of_nothing;
    err = err ?: prepare(sandbox, cgroup, &error);
    if (!err && rules.ruleset && sandbox->spec.dns_port != old_port)
        err = state_save(id, &sandbox->spec, &rules, &error);
    if (err)
        mark_damaged(sandbox, error.text);
    if (watch_add(sandbox, &error))
        say("%s: %s", sandbox->spec.name, error.text);
}

static void count_if_unsaved(const struct sandbox_config *config, void *arg)
{
    *(size_t *)arg += !state_exists(config->id);
}

size_t restore_count(void)
{
    AUTO_FREE uint64_t *ids = NULL;
    size_t count = 0;

    state_list(&ids, &count);
    hooks_each_config(&postern.kernel, count_if_unsaved, &count);
    return count;
}

/* A cgroup that is enforced but has lost its file must still be listed, or nobody could free it. */
static void restore_if_unknown(const struct sandbox_config *config, void *arg UNUSED)
{
    if (!sandbox_by_id(config->id))
        restore_one(config->id);
}

int restore_serve(struct error *error)
{
    AUTO_FREE uint64_t *ids = NULL;
    struct sandbox *sandbox;
    size_t count = 0;
    int err = state_list(&ids, &count);

    if (err)
        return fail_errno(error, err, "cannot list the sandboxes' state");
    rulesets_hold_live();
    quarantine_orders_load();
    for (size_t i = 0; i < count; i++)
        restore_one(ids[i]);
    hooks_each_config(&postern.kernel, restore_if_unknown, NULL);
    /* Not sooner: the resolver has been reading its grants back, and would have held this up. */
    TAILQ_FOREACH (sandbox, &sandboxes, link) {
        struct error why;

        if (!sandbox->damage && take_back(sandbox, &why))
            mark_damaged(sandbox, why.text);
        resolver_add(sandbox);
    }
    resolver_drop_others();
    return 0;
}

static bool is_stale(const void *key, void *arg UNUSED)
{
    const struct number_key *number = key;

    return !sandbox_by_id((uint64_t)number->high << 32 | number->low);
}

/* The last daemon may have died during the attach, so nothing is called enforced unseen. */
static void report_damage(struct sandbox *sandbox, int cgroup)
{
    if (cgroup >= 0 && !hooks_are_whole(&postern.kernel, cgroup)) {
        AUTO_FREE char *cause = sandbox->damage;

        sandbox->damage = xasprintf("it is not confined: its attach cannot be finished: %s", cause);
        say("%s (%s): %s; detach and attach it", sandbox->spec.name, sandbox->path,
            sandbox->damage);
    } else {
        say("%s (%s): %s; it stays enforced as it was, without DNS; detach and attach it",
            sandbox->spec.name, sandbox->path, sandbox->damage);
    }
}

/*
 * The programs come first, under the rules as they stand: older ones may read other maps than this
 * daemon writes. Then the rules are written afresh, since it may compile them differently.
 */
static int renew(struct sandbox *sandbox, int cgroup, struct error *error)
{
    int err = cgroup < 0 ? cgroup
                         : hooks_attach(&postern.kernel, cgroup, sandbox->config.own_netns, NULL);
    struct sandbox_config live;
    uint64_t old_port = sandbox->spec.broker_port;

    if (err)
        return fail_errno(error, err, "cannot replace its programs");
    /* A running broker's cgroup gets the same programs, and for now the same rules. */
    if (old_port && hooks_read_config(&postern.kernel, sandbox->config.id, &live))
        sandbox->config = live;
    sandbox->config.dns_port = (uint16_t)sandbox->spec.dns_port;
    sandbox->config.events_per_second = postern.config.events_per_second;
    guards_raise(sandbox);
    broker_take_back(sandbox);
    if ((err = broker_prepare(sandbox, &sandbox->spec, sandbox->rules.ruleset, error)) ||
        (sandbox->spec.broker_port != old_port &&
         (err = state_save(sandbox->config.id, &sandbox->spec, &sandbox->rules, error))))
        return err;
    return rules_enforce(sandbox, -1, error);
}

static void finish_one(struct sandbox *sandbox)
{
    AUTO_FD int cgroup = cgroup_open_by_id(sandbox->config.id);
    struct error error;

    if (cgroup == -ESTALE)
        return;
    if (!sandbox->damage && renew(sandbox, cgroup, &error)) {
        mark_damaged(sandbox, error.text);
        resolver_add(sandbox);
    }
    if (sandbox->damage) {
        report_damage(sandbox, cgroup);
        if (quarantine_review(sandbox, NULL, &error) < 0)
            say("%s", error.text);
        return;
    }
    aborts_sweep_in_turn(sandbox);
    change_watch_deadline(sandbox);
    /* The last daemon may have been unable to store them, or of a version that kept none. */
    if (kept_catch_up(&sandbox->spec, sandbox->rules.lasting, &error))
        say("%s: %s", sandbox->spec.name, error.text);
}

void restore_finish(void)
{
    struct sandbox *sandbox;
    bool has_damaged = false;

    TAILQ_FOREACH (sandbox, &sandboxes, link) {
        finish_one(sandbox);
        has_damaged |= sandbox->damage != NULL;
    }
    blobs_settle(!has_damaged && !has_unconverted); /* a later daemon may yet read their state */
    broker_cgroups_prune();
    rulesets_prune();
    kernel_prune(postern.kernel.tallies, sizeof(struct number_key), is_stale, NULL);
    kernel_prune(postern.kernel.guarded, sizeof(struct number_key), is_stale, NULL);
    holds_start();
    watch_suspect_all();
    lifecycle_catch_up(NULL);
}
