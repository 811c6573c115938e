#include "engines/slices.h"

#include <pwd.h>
#include <sys/inotify.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/paths.h"
#include "bpf/abi_guards.h"
#include "confine/attachable.h"
#include "confine/user_ways.h"
#include "engines/attach.h"
#include "protocol/control.h"
#include "protocol/records.h"

static char *path_of(const char *slice)
{
    return xasprintf("%s/user.slice/%s", cgroup_mount(), slice);
}

/* systemd leaves a cgroup as it finds it. */
static int make_cgroup(const char *slice, uint64_t *id)
{
    AUTO_FREE char *top = path_of("");
    AUTO_FREE char *path = path_of(slice);
    AUTO_FD int above = cgroup_make(top);
    AUTO_FD int cgroup = above < 0 ? above : cgroup_make(path);

    return cgroup < 0 ? cgroup : cgroup_id(cgroup, id);
}

static int attach_slice(const void *name, const struct spec *given, struct error *error)
{
    const char *slice = name;
    AUTO_SPEC struct spec spec = {.kind = &kinds[KIND_USER],
                                  .knows_writes = true,
                                  .uid = strtoul(slice + strlen("user-"), NULL, 10)};
    AUTO_FD int netns = file_open_netns(0);
    int err = make_cgroup(slice, &spec.cgroup_id);

    if (err)
        return fail_errno(error, err, "cannot make the cgroup of %s", slice);
    spec_set(&spec.container_id, slice);
    hosts_add_own(&spec.hosts);
    attachable_judge_user(&spec);
    return attach_send(&spec, given, slice, netns, error);
}

int slices_attach(const char *user, struct spec *given, struct error *error)
{
    uint64_t uid = 0;
    const struct passwd *account =
        parse_number(user, UINT32_MAX, &uid) == 0 ? getpwuid((uid_t)uid) : getpwnam(user);

    if (!account)
        return fail(error, -ENXIO, "there is no user '%s'", user);
    if (account->pw_uid == 0)
        return fail(error, -EPERM, "root cannot be confined, since it can undo that");
    if (access(PATH_SYSTEMD_RUNS, F_OK) < 0)
        return fail(error, -ENOTSUP,
                    "systemd does not run, so nothing keeps a user's processes in one cgroup");
    AUTO_FREE char *slice = xasprintf("user-%u.slice", account->pw_uid);

    uid = account->pw_uid;
    if (!given->name)
        spec_set(&given->name, sandbox_name_is_valid(account->pw_name) ? account->pw_name : slice);
    spec_set(&given->engine_socket, "systemd");
    int err =
        attach_and_record(&(struct attachable){slice, slice, slice, attach_slice}, given, error);

    if (!err)
        user_ways_say_outside((uid_t)uid, given->name, slice);
    return err;
}

int slices_watch(int notices)
{
    AUTO_FREE char *top = path_of("");

    return inotify_add_watch(notices, top, IN_CREATE | IN_DELETE);
}

static int review(const char *slice, struct error *error)
{
    AUTO_FD int lock = record_lock(slice, error);
    AUTO_JSON json_object *sandboxes = NULL;
    uint64_t id = 0;

    if (lock < 0 || record_is_gone(RECORD_ATTACHED, slice))
        return lock < 0 ? lock : 0;
    (void)make_cgroup(slice, &id);
    if (control_list(&sandboxes, error))
        return -ECOMM;
    for (size_t i = 0; i < json_count(sandboxes); i++)
        if (json_get_id(json_at(sandboxes, i), "id") == id)
            return 0;
    return attach_again(&(struct attachable){slice, slice, slice, attach_slice}, error);
}

bool slices_review(bool is_quiet)
{
    AUTO(texts_free) struct texts ids = records_list(RECORD_ATTACHED);
    bool is_done = true;
    struct error error;

    ARRAY_EACH (id, &ids) {
        if (!is_users_slice(*id) || review(*id, &error) == 0)
            continue;
        if (!is_quiet)
            say("cannot attach %s again, and will keep trying: %s", *id, error.text);
        is_done = false;
    }
    return is_done;
}
