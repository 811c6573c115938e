/*
 * Follows the event stream of each engine that has a recorded container. An event only says where
 * to look: what is done depends on the container's state now, so a lost or repeated event is made
 * good by one look at every record, which follows each new connection.
 *
 * Each look is a process of its own: a container reaches nothing for as long as it waits its turn.
 */
#include "engines/watch.h"

#include <poll.h>
#include <signal.h>
#include <sys/inotify.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>

#include "bpf/abi_guards.h"
#include "engines/adapter.h"
#include "engines/api.h"
#include "engines/attach.h"
#include "engines/slices.h"
#include "protocol/records.h"

#define ENGINES_MAX 16
#define EVENT_BYTES_MAX 65536
#define LOOKS_MAX 64
#define RETRY_MS 1000
/* {"type":["container"]} */
#define EVENTS_PATH "/events?filters=%%7B%%22type%%22%%3A%%5B%%22container%%22%%5D%%7D&since=%lld"

struct engine {
    char *socket;
    int stream;
    bool answers;      /* something has come on `stream` */
    bool needs_review; /* an event may have been lost, or an attach has failed */
    bool is_reported;  /* its trouble is in the log already */
    uint64_t review_at_ns;
    size_t used;
    char line[EVENT_BYTES_MAX];
};

struct watch {
    struct engine *engines[ENGINES_MAX];
    size_t count;
    bool has_slices, slices_need_review, slices_are_reported;
    int slices; /* for slices_watch() */
};

/* Those under way. A free one has no pid. */
static struct look {
    pid_t pid;
    struct engine *engine;
} looks[LOOKS_MAX];

static int forget(const char *id, struct error *error)
{
    int err = record_remove(RECORD_KEPT, id, error) ?: record_remove(RECORD_ATTACHED, id, error);

    return err ? err : attach_review(NULL, NULL, error);
}

static int reconcile(const struct engine *engine, const char *id, struct error *error)
{
    AUTO_FD int lock = record_lock(id, error);
    AUTO_SPEC struct spec record = {0};
    AUTO_JSON json_object *sandbox = NULL;
    AUTO_CONTAINER struct container container = CONTAINER_INIT;

    if (lock < 0 || record_read(RECORD_ATTACHED, id, &record, error) == -ENOENT)
        return lock < 0 ? lock : 0;
    const char *socket = record.engine_socket;

    /* A damaged record names no engine, so each is asked, and none can say that it is gone. */
    if (socket && strcmp(socket, engine->socket) != 0)
        return 0;
    int err = container_inspect(engine->socket, id, &container, error);

    if (err == -ENXIO && socket)
        return forget(id, error);
    if (err == -ENXIO)
        return 0;
    if (err || container.pid == 0 || (err = container_open(&container, error)))
        return err;
    err = container_sandbox(&container, &sandbox, error);
    if (err == -ENXIO) {
        struct attachable it = attachable_of(&container);

        return attach_again(&it, error);
    }
    if (err)
        return err;
    /* Only a restart policy can change while it runs; and an upgrade may now hold what was weak. */
    return json_get_flag(sandbox, "weak") || container_has_restart_policy(&container)
               ? attach_review(&container, &record, error)
               : 0;
}

static void try_again_later(struct engine *engine)
{
    engine->needs_review = engine->is_reported = true;
    engine->review_at_ns = boot_ns() + RETRY_MS * (NS_PER_S / 1000);
}

/* Returns a free slot; with WNOHANG, perhaps NULL. */
static struct look *end_looks(int options)
{
    struct look *unused = NULL;
    int status = 0;

    for (pid_t pid; (pid = waitpid(-1, &status, options)) > 0; options = WNOHANG) {
        for (struct look *look = looks; look < looks + LOOKS_MAX; look++) {
            if (look->pid == pid && status != 0)
                try_again_later(look->engine);
            look->pid = look->pid == pid ? 0 : look->pid;
        }
    }
    for (struct look *look = looks; look < looks + LOOKS_MAX; look++)
        unused = look->pid ? unused : look;
    return unused;
}

static void look_at(struct engine *engine, const char *id)
{
    struct error error;

    if (!record_exists(RECORD_ATTACHED, id) || is_users_slice(id))
        return;
    struct look *look = end_looks(WNOHANG) ?: end_looks(0);
    pid_t pid = look ? fork() : -1;

    if (pid < 0)
        try_again_later(engine);
    else if (pid > 0)
        *look = (struct look){pid, engine};
    if (pid != 0)
        return;
    int err = reconcile(engine, id, &error);

    if (err && !engine->is_reported)
        say("cannot attach container %.12s again, and will keep trying: %s", id, error.text);
    _exit(err ? STATUS_FAILED : STATUS_OK);
}

static void review_records(struct engine *engine)
{
    AUTO(texts_free) struct texts ids = records_list(RECORD_ATTACHED);

    engine->needs_review = false;
    engine->is_reported &= boot_ns() < engine->review_at_ns + RETRY_MS * (NS_PER_S / 1000);
    ARRAY_EACH (id, &ids)
        look_at(engine, *id);
}

/* Lines that are no event, such as the HTTP header's, do not parse. */
static void handle_line(struct engine *engine, const char *line, size_t len)
{
    static const char *const actions[] = {"start",  "restart", "restore",
                                          "update", "destroy", "remove"};
    AUTO_JSON json_object *event = json_parse(line, len);
    const char *action = json_get_text(event, "Action");
    const char *id = json_get_text(json_get(event, "Actor", json_type_object), "ID");

    for (size_t i = 0; action && id && i < COUNT(actions); i++)
        if (strcmp(action, actions[i]) == 0 && container_id_at(id) && !id[CONTAINER_ID_LEN])
            look_at(engine, id);
}

static void read_events(struct engine *engine)
{
    ssize_t got =
        read(engine->stream, engine->line + engine->used, sizeof(engine->line) - engine->used);

    if (got <= 0) {
        close_at(&engine->stream);
        engine->answers = false;
        return;
    }
    engine->answers = true;
    engine->used += (size_t)got;
    for (char *end; (end = memchr(engine->line, '\n', engine->used));) {
        size_t len = (size_t)(end - engine->line) + 1;

        handle_line(engine, engine->line, len);
        engine->used -= len;
        memmove(engine->line, end + 1, engine->used);
    }
    /* An image's labels can make its events as long as it likes. */
    if (engine->used == sizeof(engine->line)) {
        engine->used = 0;
        engine->needs_review = true;
    }
}

static void subscribe(struct engine *engine)
{
    /* An engine sends its header before it subscribes us, so ask for the last moments too. */
    AUTO_FREE char *path = xasprintf(EVENTS_PATH, (long long)time(NULL) - 1);
    struct error error;

    engine->stream = api_open(engine->socket, path, &error);
    engine->used = 0;
    engine->needs_review = true;
    if (engine->stream < 0 && !engine->is_reported)
        say("waiting for an engine whose containers were attached: %s", error.text);
    engine->is_reported |= engine->stream < 0;
}

static void add_engine(struct watch *watch, const char *socket)
{
    for (size_t i = 0; i < watch->count; i++)
        if (strcmp(watch->engines[i]->socket, socket) == 0)
            return;
    if (watch->count == ENGINES_MAX) {
        say("more than %d engines: restarts at %s are not followed", ENGINES_MAX, socket);
        return;
    }
    struct engine *engine = watch->engines[watch->count++] = xcalloc(1, sizeof(*engine));

    engine->socket = xstrdup(socket);
    engine->stream = -1;
}

static void find_engines(struct watch *watch)
{
    AUTO(texts_free) struct texts ids = records_list(RECORD_ATTACHED);

    ARRAY_EACH (id, &ids) {
        AUTO_SPEC struct spec record = {0};
        struct error error;

        if (is_users_slice(*id)) {
            watch->has_slices = watch->slices_need_review = true;
            continue;
        }
        if (record_read(RECORD_ATTACHED, *id, &record, &error) == 0) {
            add_engine(watch, record.engine_socket);
            continue;
        }
        say("%s; remove it once its container is gone", error.text);
        for (const struct adapter *const *adapter = adapters; *adapter; adapter++)
            add_engine(watch, (*adapter)->socket);
    }
}

static bool has_records(void)
{
    AUTO(texts_free) struct texts ids = records_list(RECORD_ATTACHED);

    return ids.count > 0;
}

/* Sleeps until an event comes, or, while something is amiss, until it is time to try again. */
static void wait_for_events(struct watch *watch, int endings)
{
    struct pollfd streams[ENGINES_MAX + 2];
    struct signalfd_siginfo ending;
    char notices[4096];
    int timeout = watch->slices_need_review ? RETRY_MS : -1;

    for (size_t i = 0; i < watch->count; i++) {
        const struct engine *engine = watch->engines[i];

        streams[i] = (struct pollfd){.fd = engine->stream, .events = POLLIN};
        if (engine->stream < 0 || (engine->answers && engine->needs_review))
            timeout = RETRY_MS;
    }
    streams[watch->count] = (struct pollfd){.fd = endings, .events = POLLIN};
    streams[watch->count + 1] = (struct pollfd){.fd = watch->slices, .events = POLLIN};
    if (poll(streams, watch->count + 2, timeout) <= 0)
        return;
    watch->slices_need_review |= read(watch->slices, notices, sizeof(notices)) > 0;
    if (read(endings, &ending, sizeof(ending)) > 0)
        end_looks(WNOHANG);
    for (size_t i = 0; i < watch->count; i++)
        if (streams[i].revents)
            read_events(watch->engines[i]);
}

/* Watched first, so that none can come or go unseen. Their parent may itself be made anew. */
static void review_slices(struct watch *watch)
{
    if (watch->slices < 0)
        watch->slices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    int before = slices_watch(watch->slices);

    watch->slices_are_reported = !slices_review(watch->slices_are_reported);
    watch->slices_need_review =
        watch->slices_are_reported || before < 0 || before != slices_watch(watch->slices);
}

static void free_watch(struct watch *watch)
{
    close_at(&watch->slices);
    for (size_t i = 0; i < watch->count; i++) {
        close_at(&watch->engines[i]->stream);
        free(watch->engines[i]->socket);
        free(watch->engines[i]);
    }
}

void engine_watch(void)
{
    AUTO(free_watch) struct watch watch = {.slices = -1};
    uint64_t subscribe_at = 0;
    sigset_t children;

    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    AUTO_FD int endings = signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC);

    if (endings < 0)
        exit(STATUS_FAILED); /* the daemon starts another */
    find_engines(&watch);
    while ((watch.count > 0 || watch.has_slices) && has_records()) {
        if (watch.slices_need_review)
            review_slices(&watch);
        if (boot_ns() >= subscribe_at) {
            subscribe_at = boot_ns() + RETRY_MS * (NS_PER_S / 1000);
            for (size_t i = 0; i < watch.count; i++)
                if (watch.engines[i]->stream < 0)
                    subscribe(watch.engines[i]);
        }
        wait_for_events(&watch, endings);
        /* A starting engine accepts connections long before it answers them. */
        for (size_t i = 0; i < watch.count; i++)
            if (watch.engines[i]->answers && watch.engines[i]->needs_review &&
                boot_ns() >= watch.engines[i]->review_at_ns)
                review_records(watch.engines[i]);
    }
}
