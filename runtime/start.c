#include "runtime/start.h"

#include <poll.h>
#include <sys/inotify.h>

#include "base/file.h"
#include "base/paths.h"
#include "protocol/control.h"
#include "runtime/origin.h"
#include "runtime/pin.h"
#include "runtime/request.h"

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

static int tell_daemon(const char *bundle, const struct spec *spec, struct error *error)
{
    AUTO_JSON json_object *request = control_request_for("network", spec);
    int err = control_start_daemon(error) ?: control_call(request, -1, NULL, error);

    /* An older daemon, which runs until it is restarted, goes by what it was told at first. */
    return err == -EPROTO ? 0 : err ?: request_save(bundle, spec, error);
}

int start_prepare(const char *id, struct error *error)
{
    AUTO_FREE char *link = link_of(PATH_CREATED, id);
    AUTO_FREE char *bundle = realpath(link, NULL);
    AUTO_JSON json_object *config = NULL;
    AUTO_SPEC struct spec spec = {0};
    int err;

    unlink(link);
    if (!bundle)
        return 0;
    if ((err = request_load_config(bundle, &config, error)) ||
        (err = request_load(bundle, &spec, error)) || (err = pin_check(&spec, error)))
        return err;
    /* For other builders, the process that `create` left beside the step says these. */
    if (spec.kind && spec.kind->is_build && origin_drops_late_output(config, id, bundle))
        say_lines("warning: ", spec.warnings);
    AUTO_JSON json_object *before = spec_write(&spec, SPEC_NETWORK, json_new());

    origin_describe_network(config, id, bundle, &spec);
    AUTO_JSON json_object *now = spec_write(&spec, SPEC_NETWORK, json_new());

    return json_object_equal(before, now) ? 0 : tell_daemon(bundle, &spec, error);
}

void start_end(const char *id)
{
    AUTO_FREE char *bundle = start_bundle_of(id);
    AUTO_SPEC struct spec spec = {0};

    if (bundle && request_load(bundle, &spec, &(struct error){""}) == 0)
        pin_release(&spec);
    forget(id);
}
