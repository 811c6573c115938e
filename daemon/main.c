/* postern-daemon, which `postern daemon` runs. Ending it, in any way, detaches nothing. */
#include <fcntl.h>
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/paths.h"
#include "daemon/children/follow.h"
#include "daemon/children/reattach.h"
#include "daemon/children/recorder.h"
#include "daemon/children/renewal.h"
#include "daemon/children/resolver.h"
#include "daemon/control/server.h"
#include "daemon/host.h"
#include "daemon/host_changes.h"
#include "daemon/probe.h"
#include "daemon/report/metrics.h"
#include "daemon/report/ring.h"
#include "daemon/sandbox/compiling.h"
#include "daemon/sandbox/holds.h"
#include "daemon/sandbox/kept.h"
#include "daemon/sandbox/lifecycle.h"
#include "daemon/sandbox/restore.h"
#include "daemon/sandbox/saving.h"
#include "daemon/sandbox/state.h"
#include "daemon/sandbox/watch.h"
#include "daemon/settings.h"

#define DESCRIPTORS_WANTED (1U << 20)
#define LOCK_WAITS 100
#define REPLACE_WAITS 1000
#define LOCK_WAIT_US 10000

static bool in_background, only_probes, replaces;

/* An entry that an upgrade has made an error must not leave running sandboxes without DNS. */
static int check_bounds(struct error *error)
{
    AUTO_FREE char *warnings = NULL;
    AUTO_FREE uint64_t *ids = NULL;
    size_t running = 0;
    int err = compiling_check_settings(&warnings, error);

    if (only_probes || (err && (replaces || state_list(&ids, &running) || running == 0)))
        return err;
    if (err)
        say("nothing can be attached or widened until this is mended: %s", error->text);
    say_lines("warning: ", warnings);
    return 0;
}

static int configure(int argc, char **argv, struct error *error)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'}, {"set", required_argument, NULL, 's'},
        {"background", no_argument, NULL, 'b'},   {"replace", no_argument, NULL, 'r'},
        {"probe", no_argument, NULL, 'p'},        {0}};
    char **settings = xcalloc((size_t)argc, sizeof(*settings));
    const char *path = NULL;

    for (int option, count = 0; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == '?')
            return fail(error, -EINVAL, "see `postern daemon --help`");
        if (option == 'c')
            path = optarg;
        if (option == 's')
            settings[count++] = optarg;
        in_background |= option == 'b';
        replaces |= option == 'r';
        only_probes |= option == 'p';
    }
    config_init(&postern.config);
    if (settings_start(path, settings, error) || settings_read(&postern.config, error) ||
        host_configure(error) || server_find_readers(error))
        return -EINVAL;
    return check_bounds(error);
}

/* The parent exits once the child says that it is ready, or fails if the child ends first. */
static int detach_from_caller(void)
{
    int ends[2];
    char byte = 0;
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();

    if (child < 0)
        return -errno;
    if (child > 0) {
        close(ends[1]);
        _exit(read(ends[0], &byte, 1) == 1 ? STATUS_OK : STATUS_FAILED);
    }
    close(ends[0]);
    setsid();
    return ends[1];
}

static void announce_ready(int caller)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_FD int fd = path ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;

    if (caller >= 0) {
        file_write_fd(caller, "", 1);
        close(caller);
    }
    if (fd < 0 || !text_copy(address.sun_path, sizeof(address.sun_path), path))
        return;
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    sendto(fd, "READY=1", strlen("READY=1"), MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
}

/* Only once this one is known to be able to start. The lock itself names its holder. */
static int end_running_daemon(int fd, struct error *error)
{
    for (int waits = 0; waits <= REPLACE_WAITS; waits++) {
        struct flock holder = {.l_type = F_WRLCK};

        if (fcntl(fd, F_GETLK, &holder) < 0 || holder.l_type == F_UNLCK || holder.l_pid <= 0)
            break;
        if (waits == 0 && kernel_try(error))
            return fail(error, -EIO, "%s; the running daemon was left alone", error->text);
        if (waits % REPLACE_WAITS == 0)
            kill(holder.l_pid, waits ? SIGKILL : SIGTERM);
        usleep(LOCK_WAIT_US);
    }
    return 0;
}

/* The lock is held until the process ends. One that was just killed may hold it a moment more. */
static int lock(struct error *error)
{
    int err = file_make_dirs(PATH_RUN, 0700);
    int fd = err ? -1 : open(PATH_LOCK, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    if (fd < 0)
        return fail_errno(error, err ? err : -errno, "cannot open " PATH_LOCK);
    if (replaces && (err = end_running_daemon(fd, error)))
        return err;
    for (int waits = 0; lockf(fd, F_TLOCK, 0) < 0; waits++) {
        if (waits == LOCK_WAITS)
            return fail(error, -EBUSY,
                        "another daemon runs; its pid is in " PATH_LOCK
                        ", and --replace takes over from it");
        usleep(LOCK_WAIT_US);
    }
    if (ftruncate(fd, 0) < 0 || dprintf(fd, "%d\n", getpid()) < 0)
        return fail_errno(error, -errno, "cannot write " PATH_LOCK);
    return 0;
}

/* The resolver holds the same sockets, and keeps an eighth of the limit for queries under way. */
static void budget_descriptors(void)
{
    struct rlimit limit = {DESCRIPTORS_WANTED, DESCRIPTORS_WANTED};
    uint32_t *max = &postern.config.dns.max_sandboxes;

    if (setrlimit(RLIMIT_NOFILE, &limit) < 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    postern.descriptor_limit = limit.rlim_cur;
    uint64_t usable = limit.rlim_cur - limit.rlim_cur / 8;
    uint64_t room = usable > DESCRIPTORS_OWN ? (usable - DESCRIPTORS_OWN) / LINK_SOCKETS_MAX : 0;

    postern.wanted_sandboxes = *max;
    if (room < *max && !only_probes)
        say("the limit of %llu descriptors holds %u sandboxes", (unsigned long long)limit.rlim_cur,
            (unsigned)room);
    *max = room < *max ? (uint32_t)room : *max;
    size_t waiting = restore_count();

    postern.slot_count = waiting > *max ? (uint32_t)waiting : *max;
}

static int check_host(struct error *error)
{
    if (geteuid() != 0)
        return fail(error, -EPERM, "the daemon needs root; use sudo");
    if (!cgroup_mount())
        return fail(error, -ENOSYS,
                    "no cgroup v2 file system is mounted, so nothing can be confined");
    return 0;
}

/* At a boot the engines start even if the daemon then fails, and so do attached containers. */
static int open_kernel(struct error *error)
{
    int err = check_host(error);

    if (err || (err = lock(error)) || (err = kernel_open(&postern.kernel, error)))
        return err;
    if (access(PATH_HELD, F_OK) == 0 && restore_count() == 0 &&
        (err = kernel_load(&postern.kernel, error)) == 0)
        holds_start();
    return err;
}

static int start(struct error *error)
{
    int err = open_kernel(error);

    if (err)
        return err;
    budget_descriptors();
    postern.loop = must(event_base_new());
    if ((err = recorder_start(error)) || (err = host_changes_start(error)) ||
        (err = lifecycle_start(error)) || (err = guards_start(error)) ||
        (err = resolver_start(error)) || (err = restore_serve(error)) ||
        (err = kernel_load(&postern.kernel, error)) || (err = ring_start(error)) ||
        (err = server_start(error)))
        return err;
    restore_finish();
    kept_start();
    saving_start();
    reattach_restart();
    follow_start();
    renewal_start();
    metrics_start();
    malloc_trim(0);
    return 0;
}

/* For a configuration that has an error. */
static void hold_without_starting(void)
{
    struct error error;

    if (access(PATH_HELD, F_OK) == 0 && access(PATH_PINS, F_OK) < 0 && open_kernel(&error))
        say("attached containers are not held: %s", error.text);
}

static void on_stop(int number UNUSED, short what UNUSED, void *arg UNUSED)
{
    event_base_loopbreak(postern.loop);
}

static void note_done(void *flag)
{
    *(bool *)flag = true;
}

int main(int argc, char **argv)
{
    struct error error = {""};

    umask(077);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    int err = configure(argc, argv, &error);

    if (only_probes) {
        budget_descriptors();
        probe_print(err ? error.text : NULL);
        return STATUS_OK;
    }
    if (err) {
        say("%s", error.text);
        hold_without_starting();
        return STATUS_USAGE;
    }
    int caller = in_background ? detach_from_caller() : -1;

    if (in_background && caller < 0 ? fail_errno(&error, caller, "cannot fork") : start(&error)) {
        say("%s", error.text);
        return STATUS_FAILED;
    }
    evsignal_add(must(evsignal_new(postern.loop, SIGTERM, on_stop, NULL)), NULL);
    evsignal_add(must(evsignal_new(postern.loop, SIGINT, on_stop, NULL)), NULL);
    announce_ready(caller);
    event_base_dispatch(postern.loop);
    ring_drain();
    struct sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &sandboxes, link)
        (void)saving_store(sandbox);
    unlink(PATH_CONTROL);
    bool is_stored = false;

    recorder_sync(note_done, &is_stored);
    while (!is_stored)
        event_base_loop(postern.loop, EVLOOP_ONCE);
    recorder_stop();
    if (sandbox_count > 0)
        say("stopping; %zu sandboxes stay enforced, without DNS", sandbox_count);
    return STATUS_OK;
}
