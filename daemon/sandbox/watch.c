/* A cgroup's own directory never reports its removal on Linux 6.1, so its parent is watched. */
#include "daemon/sandbox/watch.h"

#include <libgen.h>
#include <sys/inotify.h>

#include "base/cgroup.h"
#include "daemon/registry.h"

static int notices = -1;
static size_t suspect_count;

static bool ends_when_empty(const struct sandbox *sandbox)
{
    return sandbox->spec.kind && sandbox->spec.kind->ends_when_empty;
}

static bool is_gone(const struct sandbox *sandbox)
{
    AUTO_FD int cgroup = cgroup_open_by_id(sandbox->config.id);

    /* `postern run` may have been killed before it could remove its cgroup. */
    return cgroup == -ESTALE || (cgroup >= 0 && ends_when_empty(sandbox) &&
                                 !cgroup_is_populated(cgroup) && cgroup_remove(cgroup) == 0);
}

static bool concerns(const struct inotify_event *notice, const struct sandbox *sandbox)
{
    if (!notice || (notice->mask & IN_Q_OVERFLOW) || notice->wd == sandbox->watching.empty)
        return true;
    return notice->wd == sandbox->watching.parent && notice->len > 0 &&
           strcmp(strrchr(sandbox->path, '/') + 1, notice->name) == 0;
}

static void suspect(const struct inotify_event *notice)
{
    struct sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &sandboxes, link) {
        if (!sandbox->watching.may_be_gone && concerns(notice, sandbox)) {
            sandbox->watching.may_be_gone = true;
            suspect_count++;
        }
    }
}

static bool is_related(const struct spec *a, const struct spec *b)
{
    return !a || text_equals(a->name, b->name) || text_equals(a->container_id, b->container_id) ||
           text_equals(a->life_id, b->life_id);
}

struct sandbox *watch_find_gone(const struct spec *related)
{
    struct sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &sandboxes, link) {
        if (suspect_count == 0)
            break;
        if (!sandbox->watching.may_be_gone || !is_related(related, &sandbox->spec))
            continue;
        sandbox->watching.may_be_gone = false;
        suspect_count--;
        if (is_gone(sandbox))
            return sandbox;
    }
    return NULL;
}

bool watch_read_notices(void)
{
    _Alignas(struct inotify_event) char buffer[1024];
    ssize_t len = read(notices, buffer, sizeof(buffer));

    for (ssize_t at = 0; at < len;) {
        const struct inotify_event *notice = (const struct inotify_event *)(buffer + at);

        if (!(notice->mask & IN_IGNORED))
            suspect(notice);
        at += (ssize_t)(sizeof(*notice) + notice->len);
    }
    return len > 0;
}

void watch_suspect_all(void)
{
    suspect(NULL);
}

int watch_open(struct error *error)
{
    notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    return notices < 0 ? fail_errno(error, -errno, "cannot watch cgroups with inotify") : notices;
}

int watch_add(struct sandbox *sandbox, struct error *error)
{
    AUTO_FREE char *parent = xstrdup(sandbox->path);
    AUTO_FREE char *events = xasprintf("%s/cgroup.events", sandbox->path);

    sandbox->watching.parent = inotify_add_watch(notices, dirname(parent), IN_DELETE);
    if (sandbox->watching.parent >= 0 && ends_when_empty(sandbox))
        sandbox->watching.empty = inotify_add_watch(notices, events, IN_MODIFY);
    if (sandbox->watching.parent < 0 || (ends_when_empty(sandbox) && sandbox->watching.empty < 0))
        return fail_errno(error, -errno, "cannot watch the cgroup %s", sandbox->path);
    return 0;
}

void watch_remove(struct sandbox *sandbox)
{
    const struct sandbox *sibling;

    suspect_count -= sandbox->watching.may_be_gone;
    if (sandbox->watching.empty > 0)
        inotify_rm_watch(notices, sandbox->watching.empty);
    TAILQ_FOREACH (sibling, &sandboxes, link)
        if (sibling->watching.parent == sandbox->watching.parent)
            return;
    inotify_rm_watch(notices, sandbox->watching.parent);
}
