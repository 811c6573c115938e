#include "daemon/children/reattach.h"

#include "daemon/children/child.h"
#include "protocol/records.h"

/* A new watcher asks the engine about every record, so one serves a run of changes. */
#define RESTART_AFTER_NS 50000000

static void on_watcher_exit(int status);

static struct child watcher = {.on_exit = on_watcher_exit};
static struct event *timer, *restart_timer;
static bool is_being_replaced;

static void start(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    struct launch how = {.argv = (char *[]){"postern", "reattach", NULL}, .link = -1};
    AUTO(texts_free) struct texts ids = records_list(RECORD_ATTACHED);

    if (watcher.pid || ids.count == 0)
        return;
    int err = child_watch(&watcher, launch_program(&how));

    if (err) {
        say("cannot watch for restarts of attached containers: %s", strerror(-err));
        daemon_after(&timer, NS_PER_S, start, NULL);
    }
}

static void on_watcher_exit(int status)
{
    if (is_being_replaced || status != 0)
        daemon_after(&timer, is_being_replaced ? 0 : NS_PER_S, start, NULL);
    is_being_replaced = false;
}

static void replace(int fd, short what, void *arg)
{
    is_being_replaced = watcher.pid != 0;
    child_kill(&watcher);
    start(fd, what, arg);
}

void reattach_restart(void)
{
    if (!restart_timer || !evtimer_pending(restart_timer, NULL))
        daemon_after(&restart_timer, RESTART_AFTER_NS, replace, NULL);
}

int reattach_forget(const char *container_id, struct error *error)
{
    if (!record_exists(RECORD_ATTACHED, container_id))
        return -ENOENT;
    int err = record_remove(RECORD_ATTACHED, container_id, error);

    if (!err)
        reattach_restart();
    return err;
}

int reattach_update(const char *container_id, const char *own, struct error *error)
{
    AUTO_SPEC struct spec record = {0};
    int err = record_read(RECORD_ATTACHED, container_id, &record, error);

    if (err || (record.policy && strcmp(record.policy, own) == 0))
        return err == -ENOENT ? 0 : err;
    spec_set(&record.policy, own);
    return record_write(RECORD_ATTACHED, container_id, &record, error);
}
