#include "confine/sockets.h"

#include <sys/stat.h>

#include "base/file.h"

#include "base/paths.h"
#include "confine/servers.h"

#define UNIX_LISTENING 0x10000

/* Refused whether or not they are there yet. The last two resolve any name for their clients. */
static const char *const usual_sockets[] = {
    "/run/docker.sock",
    "/run/containerd/containerd.sock",
    "/run/podman/podman.sock",
    "/run/crio/crio.sock",
    "/run/systemd/private",
    "/run/dbus/system_bus_socket",
    (PATH_CONTROL),
    "/run/systemd/resolve/io.systemd.Resolve",
    "/run/nscd/socket",
};
/* Anywhere else, a socket is known by its name, or by the program that listens on it. */
static const char *const socket_endings[] = {
    "/docker.sock",    "/containerd.sock", "/podman.sock",       "/crio.sock",
    "/buildkitd.sock", "/systemd/private", "/system_bus_socket", "/bus",
};

static bool ends_with_any(const char *text, const char *const *endings, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_ends_with(text, endings[i]))
            return true;
    return false;
}

/* With an `inode`, only if its name or its server gives it away. */
static int check_one(const struct trees *trees, const char *path, const char *inode,
                     struct error *what)
{
    AUTO_FREE char *inside = NULL;
    int err = trees_show(trees, path, &inside, what);

    if (!err && !inside)
        return 0;
    int is_engines = !inode || ends_with_any(path, socket_endings, COUNT(socket_endings))
                         ? 1
                         : server_checker(inode);

    if (is_engines < 0)
        return fail_errno(what, is_engines, "cannot tell which program serves the socket %s", path);
    if (!is_engines || err)
        return is_engines ? err : 0;
    return fail(what, 1, "the socket %s, as %s", path, inside);
}

struct listener {
    char inode[24], path[128];
};

/* The next in /proc/net/unix that has a file. */
static bool next_listener(FILE *table, struct listener *next)
{
    char line[512], flags[16];
    struct look look;

    while (fgets(line, sizeof(line), table))
        if (sscanf(line, "%*s %*s %*s %15s %*s %*s %23s %127[^\n]", flags, next->inode,
                   next->path) == 3 &&
            (strtoul(flags, NULL, 16) & UNIX_LISTENING) && next->path[0] == '/' &&
            file_looker(next->path, &look) == 0)
            return true;
    return false;
}

static int check_listeners(const struct trees *trees, struct error *what)
{
    AUTO_FILE FILE *table = fopen("/proc/net/unix", "re");
    struct listener each;
    int found = 0;

    if (!table)
        return fail_errno(what, -errno, "cannot read /proc/net/unix");
    while (!found && next_listener(table, &each))
        found = check_one(trees, each.path, each.inode, what);
    return found;
}

int sockets_list(struct texts *paths)
{
    AUTO_FILE FILE *table = fopen("/proc/net/unix", "re");
    struct listener each;

    if (!table)
        return -errno;
    for (size_t i = 0; i < COUNT(usual_sockets); i++)
        if (access(usual_sockets[i], F_OK) == 0)
            ARRAY_ADD(paths, xstrdup(usual_sockets[i]));
    while (next_listener(table, &each))
        if (ends_with_any(each.path, socket_endings, COUNT(socket_endings)))
            ARRAY_ADD(paths, xstrdup(each.path));
    return 0;
}

int sockets_find(const struct trees *trees, struct error *what)
{
    struct look look;
    int found = 0;

    if (trees->count == 1 && file_looker(trees->at[0].outside, &look) == 0 && S_ISREG(look.mode))
        return 0;
    for (size_t i = 0; !found && i < COUNT(usual_sockets); i++)
        found = check_one(trees, usual_sockets[i], NULL, what);
    /* A server in another network namespace is in no table of ours. */
    ARRAY_EACH (tree, trees)
        if (!found && ends_with_any(tree->top.path, socket_endings, COUNT(socket_endings)) &&
            file_looker(tree->outside, &look) == 0 && S_ISSOCK(look.mode))
            found = fail(what, 1, "the socket %s, as %s", tree->outside, tree->inside);
    return found ? found : check_listeners(trees, what);
}
