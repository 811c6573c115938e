#include "daemon/children/broker_cgroup.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/paths.h"
#include "loader/hooks.h"
#include "protocol/broker_link.h"

#define PARENT "%s/postern-brokers"
#define MEMORY_MAX "1G" /* with its sockets' buffers, which its own limit does not cover */
#define PRUNE_AGAIN_NS (NS_PER_S / 10)

static char *path_of(uint64_t sandbox_id)
{
    return xasprintf(PARENT "/%" PRIu64, cgroup_mount(), sandbox_id);
}

char *broker_socket_path(uint64_t sandbox_id)
{
    return xasprintf(PATH_BROKERS "/%" PRIu64, sandbox_id);
}

static char *ledger_path(uint64_t sandbox_id)
{
    return xasprintf(PATH_BROKERS "/%" PRIu64 ".ledger", sandbox_id);
}

int broker_open_file(uint64_t sandbox_id, bool creates)
{
    AUTO_FREE char *path = ledger_path(sandbox_id);
    AUTO_FD int fd = open(path, O_RDWR | O_CLOEXEC | (creates ? O_CREAT : 0), 0600);

    return fd < 0 || ftruncate(fd, sizeof(struct broker_file)) < 0 ? -errno : take_fd(&fd);
}

/* Where the host has no such controllers, it still has one thread, and its own limit on memory. */
static int make(const struct sandbox *sandbox)
{
    AUTO_FREE char *parent = xasprintf(PARENT, cgroup_mount());
    AUTO_FREE char *controls = xasprintf("%s/cgroup.subtree_control", parent);
    AUTO_FREE char *path = path_of(sandbox->config.id);

    if (mkdir(parent, 0755) == 0) {
        (void)file_poke_at(AT_FDCWD, controls, "+memory");
        (void)file_poke_at(AT_FDCWD, controls, "+cpu");
    }
    if (mkdir(path, 0755) < 0 && errno != EEXIST)
        return -errno;
    int cgroup = cgroup_open(path);

    if (cgroup >= 0)
        (void)file_poke_at(cgroup, "memory.max", MEMORY_MAX);
    return cgroup;
}

int broker_cgroup_confine(struct sandbox *sandbox)
{
    AUTO_FD int cgroup = make(sandbox);
    uint64_t id = 0;
    int err = cgroup < 0 ? cgroup : cgroup_id(cgroup, &id);

    /* Until it is configured, it refuses everything. */
    if (err || (err = hooks_attach_broker(&postern.kernel, cgroup)) ||
        (err = hooks_configure_broker(&postern.kernel, id, &sandbox->config)))
        return err;
    sandbox->broker_cgroup_id = id;
    return take_fd(&cgroup);
}

void broker_cgroup_kill(uint64_t sandbox_id)
{
    AUTO_FREE char *path = path_of(sandbox_id);
    AUTO_FD int cgroup = cgroup_open(path);

    if (cgroup >= 0)
        (void)file_poke_at(cgroup, "cgroup.kill", "1");
}

static void on_prune(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    static struct event *timer;
    AUTO_FREE char *pattern = xasprintf(PARENT "/[0-9]*", cgroup_mount());
    AUTO(globfree) glob_t found = {0};

    glob(pattern, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        uint64_t id = strtoull(basename(found.gl_pathv[i]), NULL, 10);
        const struct sandbox *sandbox = sandbox_by_id(id);
        AUTO_FREE char *socket = broker_socket_path(id);
        AUTO_FREE char *ledger = ledger_path(id);

        if (sandbox && sandbox->broker && !sandbox->damage)
            continue;
        broker_cgroup_kill(id);
        unlink(socket);
        unlink(ledger);
        if (rmdir(found.gl_pathv[i]) < 0 && errno == EBUSY)
            daemon_after(&timer, PRUNE_AGAIN_NS, on_prune, NULL);
    }
}

void broker_cgroups_prune(void)
{
    on_prune(-1, 0, NULL);
}
