/* What lies around Postern: DNS servers, container engines and their runtimes. */
#include "cli/checkup.h"

#include <stdarg.h>

#include "base/addr.h"
#include "base/config.h"
#include "engines/adapter.h"
#include "engines/api.h"
#include "engines/buildkit.h"
#include "engines/find.h"
#include "engines/wrapped.h"

#define DNS_TRIES 2
#define DNS_WAIT_S 1
#define DNS_NXDOMAIN 3

static const char *const statuses[] = {
    [CHECKUP_PASS] = "pass", [CHECKUP_WARN] = "warn", [CHECKUP_FAIL] = "fail"};

void checkup_add(json_object *checks, const char *name, enum checkup_status status, const char *fix,
                 const char *format, ...)
{
    json_object *check = json_push(checks, json_new());
    char detail[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(detail, sizeof(detail), format, args);
    va_end(args);
    json_set_text(check, "name", name);
    json_set_text(check, "status", statuses[status]);
    json_set_text(check, "detail", detail);
    json_set_text(check, "fix", status == CHECKUP_PASS ? NULL : fix);
}

bool checkup_has_status(json_object *check, enum checkup_status status)
{
    return strcmp(json_get_text(check, "status"), statuses[status]) == 0;
}

/* Asks for the root's SOA record, which names no site. Returns the reply's code. */
static int ask_server(const char *server)
{
    uint64_t id = random_u64();
    const uint8_t query[] = {id, id >> 8, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 6, 0, 1};
    struct timeval wait = {.tv_sec = DNS_WAIT_S};
    struct sockaddr_storage address;
    struct endpoint endpoint;
    uint8_t reply[4];

    if (!server || endpoint_parse(server, 53, &endpoint) < 0)
        return -EINVAL;

    socklen_t len = endpoint_to_sockaddr(&endpoint, &address);
    AUTO_FD int fd = socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof(wait)) < 0 ||
        connect(fd, (struct sockaddr *)&address, len) < 0)
        return -errno;
    for (int tries = 0; tries < DNS_TRIES; tries++) {
        ssize_t got =
            send(fd, query, sizeof(query), 0) < 0 ? -1 : recv(fd, reply, sizeof(reply), 0);

        if (got < 0 && errno != EAGAIN)
            return -errno;
        if (got == sizeof(reply) && memcmp(reply, query, 2) == 0)
            return reply[3] & 0xf;
    }
    return -ETIMEDOUT;
}

void checkup_upstreams(json_object *checks, json_object *servers)
{
    static const char fix[] = "name a working server in /etc/resolv.conf, or as `upstream` in "
                              "postern.conf";

    for (size_t i = 0; i < json_count(servers); i++) {
        const char *server = json_text(json_at(servers, i));
        int code = ask_server(server);

        if (code < 0)
            checkup_add(checks, "upstream DNS", CHECKUP_WARN, fix, "%s: %s", server,
                        strerror(-code));
        else if (code != 0 && code != DNS_NXDOMAIN)
            checkup_add(checks, "upstream DNS", CHECKUP_WARN, fix, "%s answers with error code %d",
                        server, code);
        else
            checkup_add(checks, "upstream DNS", CHECKUP_PASS, fix, "%s answers", server);
    }
}

static const char *find_runtime(json_object *info, const char **path)
{
    json_object *runtimes = json_get(info, "Runtimes", json_type_object);

    if (!runtimes)
        return NULL;
    json_object_object_foreach (runtimes, name, runtime) {
        *path = json_get_text(runtime, "path");
        if (*path && text_ends_with(*path, "postern-runc"))
            return name;
    }
    return NULL;
}

static void check_wrapped(json_object *checks, const char *configured, const char *fix)
{
    AUTO_FREE char *path = wrapped_find(configured);
    struct error error;

    if (path && wrapped_check(path, &error))
        checkup_add(checks, "wrapped runtime", CHECKUP_FAIL, fix, "%s", error.text);
}

/* Whoever may build an image has the network that its steps have. */
static void check_builds(json_object *checks, const char *socket, enum share by_default,
                         bool has_policy)
{
    bool is_docker = adapter_of_socket(socket) == &adapter_docker;
    AUTO_FREE char *runtime = is_docker ? buildkit_runtime(socket) : NULL;
    enum share by_buildkit = is_docker ? wrapped_share(runtime) : SHARE_ALL;
    enum share enough = has_policy ? SHARE_NAMED : SHARE_ALL;
    bool is_open = by_default < enough, is_buildkit_open = by_buildkit < enough;
    AUTO_FREE char *fix =
        xasprintf("run `postern setup %s%s%s`, and do as it says", adapter_of_socket(socket)->name,
                  is_open && !has_policy ? " --default" : "",
                  is_buildkit_open && !has_policy ? " --builds" : "");

    if (!is_open && !is_buildkit_open)
        checkup_add(checks, "builds", CHECKUP_PASS, fix, "%s confines RUN steps", socket);
    else
        checkup_add(checks, "builds", CHECKUP_WARN, fix, "%s: RUN steps%s are not confined%s",
                    socket,
                    !is_open                         ? " of BuildKit"
                    : is_docker && !is_buildkit_open ? " of the classic builder"
                                                     : "",
                    by_default && by_buildkit ? " unless they name a policy" : "");
}

/* Podman's default may be a path, which its list lacks. */
static const char *default_of(json_object *info)
{
    const char *name = json_get_text(info, "DefaultRuntime") ?: "";
    json_object *runtimes = json_get(info, "Runtimes", json_type_object);

    return json_get_text(json_get(runtimes, name, json_type_object), "path") ?: name;
}

static void check_engine(json_object *checks, const char *socket, const struct config *config)
{
    AUTO_FREE char *fix =
        xasprintf("run `postern setup %s`, and do as it says", adapter_of_socket(socket)->name);
    AUTO_JSON json_object *info = NULL;
    const char *path = NULL;
    struct error error;

    if (api_get(socket, "/info", &info, &error) < 0) {
        checkup_add(checks, "runtime", CHECKUP_WARN, "start the engine, or set DOCKER_HOST", "%s",
                    error.text);
        return;
    }

    const char *name = find_runtime(info, &path);
    enum share share = wrapped_share(default_of(info));

    if (!name)
        checkup_add(checks, "runtime", CHECKUP_WARN, fix, "%s does not know postern-runc", socket);
    else if (path[0] == '/' && access(path, X_OK) < 0)
        checkup_add(checks, "runtime", CHECKUP_WARN, fix, "%s names %s, which cannot be run",
                    socket, path);
    else if (share == SHARE_NONE)
        checkup_add(checks, "runtime", CHECKUP_WARN, fix,
                    "%s ignores a container's policy unless it is given --runtime %s", socket,
                    name);
    else
        checkup_add(checks, "runtime", CHECKUP_PASS, fix, "%s has --runtime %s", socket, name);
    check_builds(checks, socket, share, config->build_policy != NULL);
}

void checkup_runtime(json_object *checks)
{
    AUTO(texts_free) struct texts sockets = {0};
    AUTO(texts_free) struct texts defaults = wrapped_earlier_defaults();
    AUTO(config_free) struct config config;
    struct error error;

    config_init(&config);
    (void)config_read(&config, NULL, &error); /* another check reports that */
    check_wrapped(checks, config.runtime, "set `runtime` in postern.conf to runc or crun");
    ARRAY_EACH (earlier, &defaults)
        check_wrapped(checks, *earlier,
                      "containers that name a policy are refused; make runc or crun the engine's "
                      "default, and run `postern setup` again");
    if (engine_sockets(&sockets, &error) < 0)
        checkup_add(checks, "runtime", CHECKUP_WARN, "`postern run` works without an engine", "%s",
                    error.text);
    ARRAY_EACH (socket, &sockets)
        check_engine(checks, *socket, &config);
}

static json_object *sandbox_of(json_object *sandboxes, const char *container_id)
{
    for (size_t i = 0; i < json_count(sandboxes); i++) {
        const char *id = json_get_text(json_at(sandboxes, i), "container_id");

        if (text_equals(id, container_id))
            return json_at(sandboxes, i);
    }
    return NULL;
}

/* Adds a check only for a container that is not well confined. */
static void check_container(json_object *checks, const char *name, json_object *sandbox)
{
    const char *mode = json_get_text(sandbox, "mode"), *damage = json_get_text(sandbox, "damaged");
    AUTO_FREE char *fix = NULL;

    if (!sandbox) {
        fix = xasprintf("start it with a policy, or run `postern attach %s POLICY`", name);
        checkup_add(checks, "containers", CHECKUP_WARN, fix, "%s is not confined", name);
    } else if (damage) {
        fix = xasprintf("run `postern detach %s`, then `postern attach %s POLICY`", name, name);
        checkup_add(checks, "containers", CHECKUP_WARN, fix, "%s is damaged: %s", name, damage);
    } else if (json_get_text(sandbox, "quarantine")) {
        checkup_add(checks, "containers", CHECKUP_WARN, "when it is safe, repeat that with --undo",
                    "%s is in quarantine, %s", name, json_get_text(sandbox, "quarantine"));
    } else if (mode && strcmp(mode, "enforce") != 0) {
        fix = xasprintf("give it an allowlist with `postern update %s POLICY`", name);
        checkup_add(checks, "containers", CHECKUP_WARN, fix, "%s is in %s mode", name, mode);
    } else if (json_get_flag(sandbox, "weak")) {
        fix = xasprintf("start it with --runtime postern; `postern show %s` says why", name);
        checkup_add(checks, "containers", CHECKUP_WARN, fix, "%s could get past Postern", name);
    }
}

void checkup_containers(json_object *checks, json_object *sandboxes)
{
    AUTO_JSON json_object *containers = NULL;
    size_t before = json_count(checks);
    struct error error;
    int r = engine_list_running(&containers, &error);

    if (r < 0 && r != -ENOENT)
        checkup_add(checks, "containers", CHECKUP_WARN, "start the engine, or set DOCKER_HOST",
                    "not checked: %s", error.text);
    for (size_t i = 0; i < json_count(containers); i++) {
        json_object *container = json_at(containers, i);

        check_container(checks, json_get_text(container, "name"),
                        sandbox_of(sandboxes, json_get_text(container, "id")));
    }
    if (r == 0 && json_count(checks) == before)
        checkup_add(checks, "containers", CHECKUP_PASS, NULL, "%zu running, and none unconfined",
                    json_count(containers));
}

char *checkup_secret_trouble(json_object *secret)
{
    const char *error = json_get_text(secret, "error");
    AUTO_FREE char *shown = error ? text_show(error, strlen(error)) : NULL;

    return !error ? NULL
                  : xasprintf("%s %s: %s", json_get_text(secret, "name"),
                              json_get_flag(secret, "has_value")
                                  ? "was not renewed, and keeps its last value"
                                  : "has no value",
                              shown);
}

void checkup_secrets(json_object *checks, json_object *secrets)
{
    bool is_well = true;

    for (size_t i = 0; i < json_count(secrets); i++) {
        AUTO_FREE char *trouble = checkup_secret_trouble(json_at(secrets, i));

        if (trouble)
            checkup_add(checks, "secrets", CHECKUP_WARN,
                        "mend its file or its command, or run `postern secret add` again", "%s",
                        trouble);
        is_well &= !trouble;
    }
    if (is_well && json_count(secrets) > 0)
        checkup_add(checks, "secrets", CHECKUP_PASS, "", "none of %zu has failed to renew",
                    json_count(secrets));
}
