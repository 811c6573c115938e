#include "confine/servers.h"

#include <dirent.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>

#include "base/file.h"
#include "base/util.h"

static const char *const socket_servers[] = {
    "dockerd\n", "containerd\n", "containerd-shim\n", "podman\n",
    "crio\n",    "buildkitd\n",  "dbus-daemon\n",     "dbus-broker\n",
};

/* A process that has ended holds nothing. */
static int process_holds(const char *proc, const char *link)
{
    AUTO_FREE char *path = xasprintf("%s/fd", proc);
    DIR *fds = opendir(path);
    int found = 0;

    if (!fds)
        return errno == ENOENT ? 0 : -errno;
    for (struct dirent *entry; !found && (entry = readdir(fds));) {
        char target[64] = "";

        if (readlinkat(dirfd(fds), entry->d_name, target, sizeof(target) - 1) > 0)
            found = strcmp(target, link) == 0;
        else if (errno == EACCES || errno == EPERM)
            found = -errno;
    }
    closedir(fds);
    return found;
}

/* Slow, but rare: it takes a mount with a live socket. Connecting would disturb the server. */
static int is_served_by_engine(const char *inode)
{
    AUTO_FREE char *link = xasprintf("socket:[%s]", inode);
    AUTO(globfree) glob_t names = {0};
    int found = glob("/proc/[0-9]*/comm", GLOB_NOSORT, NULL, &names) == 0 ? 0 : -EIO;

    for (size_t i = 0; !found && i < names.gl_pathc; i++) {
        AUTO_FREE char *name = NULL;
        int err = file_read(names.gl_pathv[i], PATH_MAX, &name, NULL);

        found = err == -ENOENT || err == -ESRCH ? 0 : err;
        for (size_t k = 0; !err && k < COUNT(socket_servers); k++)
            if (text_ends_with(name, socket_servers[k]))
                found = process_holds(dirname(names.gl_pathv[i]), link);
    }
    return found;
}

int (*server_checker)(const char *inode) = is_served_by_engine;
