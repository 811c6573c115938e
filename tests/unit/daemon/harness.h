/*
 * The daemon's real handlers and the real compiler, without a kernel, a disk or a child. These
 * definitions take the place of the modules that reach outside the process, so that no input can
 * touch a real cgroup. The cgroups 1 to CGROUPS exist, and the last lies inside the first.
 */
#pragma once

#include <stdarg.h>

#include "base/cgroup.h"
#include "base/paths.h"
#include "compiler/operations.h"
#include "daemon/apart.h"
#include "daemon/children/broker.h"
#include "daemon/children/compiler.h"
#include "daemon/children/reattach.h"
#include "daemon/children/recorder.h"
#include "daemon/children/resolver.h"
#include "daemon/control/requests.h"
#include "daemon/host_changes.h"
#include "daemon/report/info_files.h"
#include "daemon/report/ring.h"
#include "daemon/sandbox/compiling.h"
#include "daemon/sandbox/holds.h"
#include "daemon/sandbox/kept.h"
#include "daemon/sandbox/quarantine.h"
#include "daemon/sandbox/state.h"
#include "daemon/settings.h"
#include "loader/diag.h"
#include "loader/hooks.h"
#include "loader/received.h"
#include "policies/packed.h"

#include "tests/unit/daemon/fake_files.h"
#include "tests/unit/loader/fake_maps.h"

#define CGROUPS 4
#define KEPT_FILE PATH_KEPT "/abc.json"

/* clang-format off */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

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
int received_count(const struct kernel *kernel, const struct sandbox_config *config, int netns, uint64_t asked_ns) { return -EBADF; }
bool received_is_counted(uint64_t asked_ns) { return false; }

void kernel_wait_for_readers(void) {}
int hooks_configure(const struct kernel *kernel, const struct sandbox_config *config) { return bpf_map_update_elem(MAP_SANDBOXES, &config->id, config, 0); }
int hooks_attach(const struct kernel *kernel, int cgroup, bool own_netns, const struct sandbox_config *config) { return hooks_configure(kernel, config); }
bool hooks_read_config(const struct kernel *kernel, uint64_t id, struct sandbox_config *config) { return bpf_map_lookup_elem(MAP_SANDBOXES, &id, config) == 0; }
int hooks_attach_broker(const struct kernel *kernel, int cgroup) { return 0; }
int hooks_configure_broker(const struct kernel *kernel, uint64_t cgroup_id, const struct sandbox_config *config) { return 0; }
int hooks_detach(const struct kernel *kernel, int cgroup, uint64_t id) { bpf_map_delete_elem(MAP_SANDBOXES, &id); return 0; }
void hooks_each_config(const struct kernel *kernel, void (*visit)(const struct sandbox_config *config, void *arg), void *arg) {}

void guards_list_tap_drivers(void) {}
void guards_raise(struct sandbox *sandbox) {}
void guards_lower(struct sandbox *sandbox) {}
void holds_prepare(struct sandbox *sandbox) {}
void holds_pass(struct sandbox *sandbox) {}
void holds_review(void) {}

int watch_open(struct error *error) { return -ENOSYS; }
int watch_add(struct sandbox *sandbox, struct error *error) { return 0; }
void watch_remove(struct sandbox *sandbox) {}
bool watch_read_notices(void) { return false; }
struct sandbox *watch_find_gone(const struct spec *related) { return NULL; }
void host_changes_look(void) {}

/* ---- The daemon's children ---- */

void apart_run(bool is_long, int (*work)(void *arg), void (*done)(void *arg, int err), void *arg) { done(arg, work(arg)); }

void ring_drain(void) {}
void info_write_policy(const struct sandbox *sandbox) {}
int info_open_refused(const struct spec *spec) { return -ENOENT; }
void info_remove(const struct spec *spec) {}
void info_prune(void) {}

int broker_prepare(struct sandbox *sandbox, struct spec *spec, const struct ruleset *ruleset, struct error *error) { return 0; }
void broker_update(struct sandbox *sandbox) {}
void broker_renew(struct sandbox *sandbox) {}
bool broker_await(struct sandbox *sandbox, struct event *waiter) { return false; }
void broker_drain(struct sandbox *sandbox) {}
void broker_end(struct sandbox *sandbox) {}
bool broker_runs(const struct sandbox *sandbox) { return false; }

void follow_start(void) {}
void reattach_restart(void) {}
int reattach_forget(const char *container_id, struct error *error) { return -ENOENT; }
int reattach_update(const char *container_id, const char *own, struct error *error) { return 0; }

static struct callback { done_fn *done; void *arg; } owed[4 * CGROUPS];
static size_t owed_count;

uint64_t resolver_restarts(void) { return 0; }
void resolver_add(const struct sandbox *sandbox) {}
void resolver_sync(done_fn *done, void *arg) { owed[owed_count++] = (struct callback){done, arg}; }
void resolver_set_policy(const struct sandbox *sandbox, done_fn *done, void *arg) { if (done) resolver_sync(done, arg); }
void resolver_remove(const struct sandbox *sandbox, done_fn *done, void *arg) { resolver_sync(done, arg); }
void resolver_prime(const struct sandbox *sandbox, const struct addr *peers, size_t count, done_fn *done, void *arg) { resolver_sync(done, arg); }

const struct recorder_counts *recorder_counts(void) { static struct recorder_counts none; return &none; }
size_t recorder_backlog(void) { return 0; }
void recorder_count_drops(struct sandbox *sandbox, struct drops drops) {}
int recorder_send(struct recorder_message message, const struct spec *spec, const struct ruleset *ruleset, int file) { return 0; }
int recorder_send_bytes(struct recorder_message message, const struct spec *spec, const struct ruleset *ruleset, const void *bytes, size_t len) { return 0; }
void recorder_sync(done_fn *done, void *arg) { resolver_sync(done, arg); }
/* NOLINTEND(misc-unused-parameters) */
#pragma GCC diagnostic pop
/* clang-format on */

/* ---- The compiler, in this process ---- */

/* If it is set, it may do to a result what a compiler that has been taken over could. */
static void (*tamper)(struct compiler_call *call);

void compiler_call_free(struct compiler_call *call)
{
    json_object_put(TAKE(call->request));
    json_object_put(TAKE(call->result));
    message_fds_close(&call->outputs);
}

int compiler_run(struct compiler_call *call, const int *inputs, size_t count, struct error *error)
{
    struct task task = {.request = call->request, .result = json_new(), .inputs.count = count};

    for (size_t i = 0; i < count; i++)
        task.inputs.fd[i] = inputs[i];
    operations_run(&task);
    call->result = task.result;
    call->outputs = task.outputs;
    if (tamper)
        tamper(call);
    const char *cause = json_get_text(call->result, "error");
    int code = (int)json_get_int(call->result, "code", EIO);

    return cause ? fail(error, code > 0 ? -code : -EIO, "%s", cause) : 0;
}

void compilation_start(struct compilation *compilation)
{
    compilation->done(compilation->arg,
                      compiler_run(&compilation->call, compilation->inputs.fd,
                                   compilation->inputs.count, compilation->error));
}

/* ---- The control socket ---- */

static unsigned replies;

void client_reply(void *arg UNUSED)
{
    replies++;
}

int client_open_request(const struct client *client)
{
    const char *text = json_line(client->request);

    return file_in_memory(text, strlen(text));
}

void client_fail(struct client *client, int code, const struct error *error)
{
    json_set_text(client->reply, "error", error->text);
    json_set_int(client->reply, "code", -code);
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

static inline struct policy policy_in(const struct ruleset *ruleset)
{
    struct bytes rules = compiled_section(ruleset->compiled, SECTION_RULES);
    struct policy policy = {0};

    assert(policy_unpack(&policy, rules.at, rules.len) == 0);
    return policy;
}

static bool compiles_twice = true;

/* The next daemon finds the rules that are in force, and one of a later release makes the same. */
static inline void check_restart(const struct sandbox *sandbox)
{
    AUTO_SPEC struct spec restored = {0};
    AUTO(rules_release) struct rules rules = {0};
    uint64_t deadline_ns = sandbox->rules.ruleset->compiled->first_deadline_ns;
    struct error error;

    assert(state_load(sandbox->config.id, &restored, &rules, &error) == 0);
    AUTO_JSON json_object *stored = spec_write(&restored, SPEC_STATE, json_new());
    AUTO_JSON json_object *in_memory = spec_write(&sandbox->spec, SPEC_STATE, json_new());

    assert(json_object_equal(stored, in_memory));
    assert(memcmp(&rules, &sandbox->rules, sizeof(rules)) == 0);
    if (tamper || !compiles_twice)
        return;
    assert(compiling_renew(&restored, &rules, &error) == 0);
    assert(rules.ruleset == sandbox->rules.ruleset || (deadline_ns && deadline_ns <= boot_ns()));
}

/* What must hold between any two requests: memory, the kernel and the disk say the same. */
static inline void check_sandboxes(void)
{
    const struct sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &sandboxes, link) {
        struct sandbox_config config = {0};

        assert(bpf_map_lookup_elem(MAP_SANDBOXES, &sandbox->config.id, &config) == 0);
        assert(!!(config.flags & CONFIG_QUARANTINED) == !!quarantine_orders_covering(sandbox));
        config_set_quarantine(&config, false);
        assert(config.ruleset && config.ruleset == sandbox->rules.ruleset->id);
        if (!(config.flags & CONFIG_UNSAVED)) /* the next daemon will not believe that file */
            check_restart(sandbox);
    }
    assert(fake_files_in(PATH_STATE, ".json") == sandbox_count &&
           fake_map(MAP_SANDBOXES)->entries.count == sandbox_count);
}

/* Carries out one request, and returns its reply. */
static inline json_object *handle(const char *text, size_t len)
{
    AUTO_JSON json_object *request = json_parse(text, len);
    struct client client = {
        .request = request, .reply = json_new(), .passed_fd = NO_DESCRIPTOR, .reply_file = -1};

    replies = 0;
    requests_handle(&client);
    while (replies == 0 || owed_count > 0) {
        if (owed_count == 0) {
            event_base_loop(postern.loop, EVLOOP_NONBLOCK);
            continue;
        }
        struct callback last = owed[--owed_count];

        last.done(last.arg);
    }
    assert(replies == 1);
    spec_free(&client.asked);
    close_at(&client.reply_file);
    check_sandboxes();
    return client.reply;
}

static inline void harness_start(void)
{
    config_free(&postern.config);
    settings_start(NULL, NULL, &(struct error){""});
    postern.kernel = fake_kernel;
    postern.slot_count = postern.config.dns.max_sandboxes = CGROUPS;
    postern.descriptor_limit = UINT32_MAX;
    if (postern.loop)
        return;
    blobs_settle(false);
    postern.loop = must(event_base_new());
    postern.counters =
        xcalloc(1, sizeof(struct dns_counters) + CGROUPS * sizeof(struct dns_sandbox_counters));
}

/* Rulesets that have lost their users leave the maps when a timer says so. This brings that on. */
static inline int hasten(const struct event_base *loop UNUSED, const struct event *event, void *due)
{
    struct timeval when, now;

    gettimeofday(&now, NULL);
    if (evtimer_pending(event, &when) &&
        (when.tv_sec - now.tv_sec) * 1000000 + when.tv_usec - now.tv_usec < 200000)
        ARRAY_ADD((struct texts *)due, (char *)event);
    return 0;
}

static inline void retire_rulesets(void)
{
    struct texts due = {0};

    event_base_foreach_event(postern.loop, hasten, &due);
    ARRAY_EACH (event, &due)
        evtimer_add((struct event *)*event, &(struct timeval){0});
    free(due.at);
    event_base_loop(postern.loop, EVLOOP_NONBLOCK);
}

/* Also shows that ended sandboxes leave nothing in the maps or on the disk. */
static inline void harness_stop(void)
{
    static const char detach[] = "{\"op\":\"detach\",\"all\":true}";

    disk_error = 0;
    failing_write = 0;
    tamper = NULL;
    compiles_twice = true;
    struct sandbox *sandbox;
    struct error error;

    while (json_count(quarantine_orders()) > 0)
        assert(quarantine_orders_remove(json_at(quarantine_orders(), 0), &error) == 0);
    TAILQ_FOREACH (sandbox, &sandboxes, link)
        assert(quarantine_review(sandbox, NULL, &error) >= 0);
    json_object_put(handle(detach, strlen(detach)));
    kept_forget("abc", &(struct error){""});
    retire_rulesets();
    assert(sandbox_count == 0 && fake_rule_entries() + fake_map(MAP_TALLIES)->entries.count == 0);
    assert(fake_files_in(PATH_STATE, "") == 0);
    while (disk.count > 0)
        unlink(disk.at[0].path);
}
