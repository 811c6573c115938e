/*
 * The daemon's real handlers, without a kernel, a disk or a resolver. These definitions take the
 * place of the modules that reach outside the process, so that no input can touch a real cgroup.
 * The cgroups 1 to CGROUPS exist, and the last lies inside the first.
 */
#pragma once

#include <stdarg.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/paths.h"
#include "daemon/children/broker.h"
#include "daemon/children/follow.h"
#include "daemon/children/reattach.h"
#include "daemon/control/requests.h"
#include "daemon/jobs.h"
#include "daemon/report/events.h"
#include "daemon/report/info_files.h"
#include "daemon/sandbox/compose.h"
#include "daemon/sandbox/guards.h"
#include "daemon/sandbox/holds.h"
#include "daemon/sandbox/kept.h"
#include "daemon/sandbox/rules.h"
#include "daemon/sandbox/rulesets.h"
#include "daemon/sandbox/state.h"
#include "daemon/sandbox/watch.h"
#include "daemon/settings.h"
#include "loader/diag.h"
#include "loader/hooks.h"

#include "tests/unit/loader/fake_maps.h"

#define CGROUPS 4
#define NO_DESCRIPTOR (1 << 30) /* what the daemon may close without harm */

/* ---- Files: only the state files exist, and the lasting edits of the container "abc" ---- */

#define KEPT_FILE PATH_KEPT "/abc.json"

static char *stored[1 + CGROUPS], *stored_kept;
static int disk_error;

static inline char **stored_at(const char *path)
{
    uint64_t id =
        text_starts_with(path, PATH_STATE) ? strtoull(strrchr(path, '/') + 1, NULL, 10) : 0;

    if (strcmp(path, KEPT_FILE) == 0)
        return &stored_kept;
    return id > 0 && id <= CGROUPS ? &stored[id] : NULL;
}

int file_replace(const char *path, const void *data, size_t len, mode_t mode)
{
    (void)len, (void)mode;
    if (!disk_error && stored_at(path))
        spec_set(stored_at(path), data);
    return disk_error;
}

int file_read(const char *path, size_t max, char **text, size_t *len)
{
    (void)max;
    if (!stored_at(path) || !*stored_at(path))
        return -ENOENT;
    *text = xstrdup(*stored_at(path));
    if (len)
        *len = strlen(*text);
    return 0;
}

int access(const char *name, int type)
{
    (void)type;
    return stored_at(name) && *stored_at(name) ? 0 : -1;
}

int unlink(const char *name)
{
    if (stored_at(name))
        spec_set(stored_at(name), NULL);
    return 0;
}

/* clang-format off */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
int file_replace_durably(const char *path, const void *data, size_t len, mode_t mode) { return file_replace(path, data, len, mode); }
int file_read_stream(const char *path, size_t max, char **text, size_t *len) { return -ENOENT; }
bool file_is_stream(const char *path) { return false; }
char *file_absolute(const char *path) { return xstrdup(path); }
int file_make_dirs(const char *path, mode_t mode) { return 0; }
int file_open_netns(pid_t pid) { return NO_DESCRIPTOR; }
int file_in_memory(const void *data, size_t len) { return NO_DESCRIPTOR; }

/* ---- Cgroups, namespaces and hooks ---- */

const char *cgroup_mount(void) { return "/cgroup"; }
int cgroup_open_of_pid(pid_t pid) { return -ESRCH; }
int cgroup_open_by_id(uint64_t id) { return id > 0 && id <= CGROUPS ? NO_DESCRIPTOR + (int)id : -ESTALE; }
int cgroup_open_parent(int cgroup) { return -ENOENT; }
int cgroup_id(int cgroup, uint64_t *id) { return -EBADF; }
int cgroup_each_thread(int cgroup, int (*visit)(pid_t pid, void *arg), void *arg) { return 0; }
int cgroup_path(int cgroup, char **path)
{
    *path = xasprintf("/cgroup/%s%d", cgroup == NO_DESCRIPTOR + CGROUPS ? "1/" : "", cgroup - NO_DESCRIPTOR);
    return 0;
}

int netns_cookie(int netns, uint64_t *cookie) { *cookie = 1; return 0; }
bool netns_is_hosts(int netns) { return false; }
int netns_raise_loopback(int netns) { return 0; }
int netns_of_socket(int socket) { return -EBADF; }
int dns_sockets_open(int netns, uint16_t port, uint32_t tag, struct dns_sockets *sockets) { sockets->port = DNS_PORT_MIN; return 0; }
void dns_sockets_close(struct dns_sockets *sockets) {}
int netns_socket(int netns, int family, int type, int protocol) { return -EBADF; }
int diag_open(int netns) { return -EBADF; }
int diag_list(int diag, const struct diag_query *query) { return -EBADF; }
int diag_abort(int diag, const struct diag_socket *socket) { return -EBADF; }

void kernel_wait_for_readers(void) {}
int hooks_configure(const struct kernel *kernel, const struct sandbox_config *config) { return bpf_map_update_elem(MAP_SANDBOXES, &config->id, config, 0); }
int hooks_attach(const struct kernel *kernel, int cgroup, bool own_netns, const struct sandbox_config *config) { return hooks_configure(kernel, config); }
int hooks_configure_broker(const struct kernel *kernel, uint64_t cgroup_id, const struct sandbox_config *config) { return 0; }
int hooks_detach(const struct kernel *kernel, int cgroup, uint64_t id) { bpf_map_delete_elem(MAP_SANDBOXES, &id); return 0; }
void hooks_each_config(const struct kernel *kernel, void (*visit)(const struct sandbox_config *config, void *arg), void *arg) {}

void guards_list_tap_drivers(void) {}
void guards_raise(struct sandbox *sandbox) {}
void guards_lower(struct sandbox *sandbox) {}
void holds_prepare(struct sandbox *sandbox) {}
void holds_pass(struct sandbox *sandbox) {}
void holds_review(void) {}

int watch_add(struct sandbox *sandbox, struct error *error) { return 0; }
void watch_remove(struct sandbox *sandbox) {}
void watch_catch_up(const struct spec *related) {}

/* ---- The log, and the daemon's children ---- */

int eventlog_traffic(const struct event_source *source, json_object *rows, bool is_final) { return 0; }
bool eventlog_change(const struct event_source *source, json_object *change) { return true; }
void eventlog_begin(const struct event_source *source) {}
bool eventlog_record(const struct event_source *source, const struct log_event *event, json_object **shown) { return true; }
void info_write_policy(const struct sandbox *sandbox) {}
void info_note_refusal(struct sandbox *sandbox, json_object *record) {}
void info_remove(const struct spec *spec) {}
void info_prune(void) {}
bool eventlog_dropped(const struct event_source *source, uint64_t count) { return true; }

int broker_prepare(struct sandbox *sandbox, struct spec *spec, const struct policy *policy, struct error *error) { return 0; }
void broker_take_back(struct sandbox *sandbox) {}
void broker_update(struct sandbox *sandbox) {}
void broker_drain(struct sandbox *sandbox) {}
void broker_end(struct sandbox *sandbox) {}
bool broker_runs(const struct sandbox *sandbox) { return false; }

void follow_start(void) {}
void reattach_restart(void) {}
int reattach_forget(const char *container_id, struct error *error) { return -ENOENT; }
int reattach_update(const struct spec *spec, struct error *error) { return 0; }

static struct callback { resolver_done_fn done; void *arg; } owed[2 * CGROUPS];
static size_t owed_count;

void resolver_prepare(const struct ruleset *ruleset) {}
void resolver_add(const struct sandbox *sandbox) {}
void resolver_sync(resolver_done_fn done, void *arg) { owed[owed_count++] = (struct callback){done, arg}; }
void resolver_set_policy(const struct sandbox *sandbox, resolver_done_fn done, void *arg) { if (done) resolver_sync(done, arg); }
void resolver_remove(const struct sandbox *sandbox, resolver_done_fn done, void *arg) { resolver_sync(done, arg); }
void resolver_prime(const struct sandbox *sandbox, const struct addr *peers, size_t count, resolver_done_fn done, void *arg) { resolver_sync(done, arg); }
/* NOLINTEND(misc-unused-parameters) */
#pragma GCC diagnostic pop
/* clang-format on */

/* ---- Jobs: each runs at once, and its waits run through ---- */

static bool is_in_job;

void jobs_add(void (*run)(void *arg), void *arg)
{
    is_in_job = true;
    run(arg);
    is_in_job = false;
}

bool job_may_wait(void)
{
    return is_in_job;
}
void job_stop_waiting(void)
{
}
void job_hold(const struct sandbox *sandbox)
{
    (void)sandbox;
}
bool job_is_holding(const struct sandbox *sandbox)
{
    (void)sandbox;
    return false;
}
int job_await(int (*run)(void *arg, struct error *error), void *arg, struct error *error)
{
    return run(arg, error);
}

/* ---- The control socket ---- */

static unsigned replies;

void client_reply(void *arg)
{
    (void)arg;
    replies++;
}

void client_warn(struct client *client, const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    json_set_text(client->reply, "warning", text);
}

static inline char *policy_text(const struct spec *spec)
{
    AUTO(ruleset_free) struct ruleset ruleset = {0};
    struct error error;

    return compose_ruleset(spec, &ruleset, &error) ? xstrdup("?") : policy_format(&ruleset.policy);
}

/* What must hold between any two requests: memory, the kernel and the disk say the same. */
static inline void check_sandboxes(void)
{
    const struct sandbox *sandbox;
    size_t files = 0;

    TAILQ_FOREACH (sandbox, &sandboxes, link) {
        const char *text = must(stored[sandbox->config.id]);
        AUTO_SPEC struct spec restored = {0};
        struct sandbox_config config = {0};
        struct error error;

        assert(state_parse(text, strlen(text), &restored, &error) == 0);
        AUTO_FREE char *in_memory = state_format(&sandbox->spec);
        AUTO_FREE char *in_force = policy_format(&sandbox->ruleset->policy);
        AUTO_FREE char *after_restart = policy_text(&restored);

        assert(bpf_map_lookup_elem(MAP_SANDBOXES, &sandbox->config.id, &config) == 0);
        assert(config.ruleset && config.ruleset == sandbox->ruleset->id);
        if (config.flags & CONFIG_UNSAVED) /* the next daemon will not believe the file */
            continue;
        assert(strcmp(in_memory, text) == 0);
        assert(strcmp(in_force, after_restart) == 0 || sandbox->deadline_ns <= boot_ns());
    }
    for (size_t id = 1; id <= CGROUPS; id++)
        files += stored[id] != NULL;
    assert(files == sandbox_count && fake_map(MAP_SANDBOXES)->entries.count == sandbox_count);
}

/* Carries out one request, and returns its reply. */
static inline json_object *handle(const char *text, size_t len)
{
    AUTO_JSON json_object *request = json_parse(text, len);
    struct client client = {.request = request, .reply = json_new(), .passed_fd = NO_DESCRIPTOR};

    replies = 0;
    requests_handle(&client);
    for (size_t i = 0; i < owed_count; i++)
        owed[i].done(owed[i].arg);
    owed_count = 0;
    events_drain(NULL);
    assert(replies == 1);
    check_sandboxes();
    return client.reply;
}

static inline void harness_start(void)
{
    config_free(&postern.config);
    settings_start(NULL, NULL, &(struct error){""});
    postern.kernel = fake_kernel;
    postern.slot_count = postern.config.dns.max_sandboxes = CGROUPS;
    if (postern.loop)
        return;
    postern.loop = must(event_base_new());
    postern.counters =
        xcalloc(1, sizeof(struct dns_counters) + CGROUPS * sizeof(struct dns_sandbox_counters));
}

/* Also shows that ended sandboxes leave nothing in the maps. */
static inline void harness_stop(void)
{
    static const char detach[] = "{\"op\":\"detach\",\"all\":true}";
    size_t left;

    disk_error = 0;
    failing_write = 0;
    json_object_put(handle(detach, strlen(detach)));
    kept_forget("abc", &(struct error){""});
    rulesets_prune();
    left = fake_rule_entries() + fake_map(MAP_TALLIES)->entries.count;
    assert(sandbox_count == 0 && left == 0);
}
