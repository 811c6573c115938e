#include "runtime/start.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/paths.h"
#include "engines/request.h"
#include "engines/stores.h"
#include "protocol/custody_marks.h"
#include "runtime/accept.h"
#include "runtime/inspection.h"

static char *link_of(const char *directory, const char *id)
{
    char *path = xasprintf("%s/id-%s", directory, id);

    for (char *slash = path + strlen(directory) + 1; (slash = strchr(slash, '/'));)
        *slash = '-';
    return path;
}

static void forget(const char *id)
{
    AUTO_FREE char *created = link_of(PATH_CREATED, id);
    AUTO_FREE char *running = link_of(PATH_RUNNING, id);

    unlink(created);
    unlink(running);
}

void start_await_delete(const char *id)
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

int start_expect(const char *id, const char *bundle, bool waits, struct error *error)
{
    forget(id);
    return leave_link(PATH_RUNNING, id, bundle, error)
               ?: waits ? leave_link(PATH_CREATED, id, bundle, error)
                        : 0;
}

char *start_bundle_of(const char *id)
{
    AUTO_FREE char *link = link_of(PATH_RUNNING, id);

    return realpath(link, NULL);
}

static int first_pid(pid_t pid, void *context UNUSED)
{
    return pid;
}

int start_prepare(const char *id, struct error *error)
{
    AUTO_FREE char *link = link_of(PATH_CREATED, id);
    AUTO(bundle_free) struct bundle bundle = {.id = id, .path = realpath(link, NULL)};
    AUTO_JSON json_object *request = json_new();
    AUTO_JSON json_object *result = NULL;
    struct spec *spec = &bundle.spec;
    int err = 0;

    unlink(link);
    if (!bundle.path || (err = request_load(bundle.path, spec, error)))
        return err;
    AUTO_FD int cgroup = cgroup_open_by_id(spec->cgroup_id);
    AUTO_JSON json_object *before = spec_write(spec, SPEC_NETWORK, json_new());

    json_set_int(request, "pid", cgroup_each_pid(cgroup, first_pid, NULL));
    if ((err = inspect("start", request, &bundle, &result, error)))
        return err;
    json_object *now = json_get(result, "spec", json_type_object);

    if (!now || spec_read(spec, SPEC_NETWORK, now, error))
        return fail(error, -EBADMSG, ACCEPT_MALFORMED);
    /* For other builders, the process that `create` left beside the step says these. */
    if (stores_is_buildahs_step(bundle.path, id))
        say_lines("warning: ", spec->warnings);
    return json_object_equal(before, now) ? 0 : request_tell("network", bundle.path, spec, error);
}

/* Unless the inspector clears a policy that was replaced under its container, it is doubted. */
static void doubt_policy(struct bundle *bundle, const char *file)
{
    AUTO_JSON json_object *result = NULL;
    AUTO_FREE char *real = realpath(file, NULL);
    int err = inspect("delete", NULL, bundle, &result, &(struct error){""});
    const char *doubted = json_get_text(result, "doubted");
    /* Only the inspector can tell that no sandbox wrote a link on the way. */
    AUTO_FD int found = file_find_directly(doubted && real && !strcmp(doubted, real) ? real : file);
    AUTO_FREE char *opened = xasprintf("/proc/self/fd/%d", found);

    if (err || doubted)
        (void)utimensat(AT_FDCWD, opened, (struct timespec[]){{0, UTIME_OMIT}, {DOUBTED_TIME, 0}},
                        0);
}

void start_end(struct bundle *bundle)
{
    ARRAY_EACH (source, &bundle->spec.sources)
        if (source->file && source->pin && !custody_is_pinned(source))
            doubt_policy(bundle, source->file);
    forget(bundle->id);
}
