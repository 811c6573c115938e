#include "runtime/links.h"

#include <poll.h>
#include <sys/inotify.h>

#include "base/file.h"
#include "base/paths.h"

static char *link_of(const char *directory, const char *id)
{
    char *path = xasprintf("%s/id-%s", directory, id);

    for (char *slash = path + strlen(directory) + 1; (slash = strchr(slash, '/'));)
        *slash = '-';
    return path;
}

void links_forget(const char *id)
{
    AUTO_FREE char *created = link_of(PATH_CREATED, id);
    AUTO_FREE char *running = link_of(PATH_RUNNING, id);

    unlink(created);
    unlink(running);
}

void links_await_delete(const char *id)
{
    AUTO_FREE char *link = link_of(PATH_RUNNING, id);
    AUTO_FD int watch = inotify_init1(IN_CLOEXEC);

    if (inotify_add_watch(watch, link, IN_DONT_FOLLOW | IN_DELETE_SELF) >= 0)
        poll(&(struct pollfd){.fd = watch, .events = POLLIN}, 1, -1);
}

static int leave_link(const char *directory, const char *id, const char *bundle,
                      struct error *error)
{
    AUTO_FREE char *link = link_of(directory, id);

    if (file_make_dirs(directory, 0700) || symlink(bundle, link) < 0)
        return fail_errno(error, -errno, "cannot make %s", link);
    return 0;
}

int links_leave(const char *id, const char *bundle, bool waits, struct error *error)
{
    links_forget(id);
    return leave_link(PATH_RUNNING, id, bundle, error)
               ?: waits ? leave_link(PATH_CREATED, id, bundle, error)
                        : 0;
}

char *links_bundle_of(const char *id)
{
    AUTO_FREE char *link = link_of(PATH_RUNNING, id);

    return realpath(link, NULL);
}

char *links_take_waiting(const char *id)
{
    AUTO_FREE char *link = link_of(PATH_CREATED, id);
    char *bundle = realpath(link, NULL);

    unlink(link);
    return bundle;
}
