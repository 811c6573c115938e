#include "daemon/children/follow.h"

#include "daemon/children/child.h"
#include "daemon/children/orders.h"
#include "daemon/registry.h"

#define NAMES_PER_CHILD 256

static struct event *timer;

/* Nobody knows how far it came. */
static void on_exit_of_reader(int status)
{
    struct sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &sandboxes, link)
        sandbox->following.stamp = status ? 0 : sandbox->following.stamp;
}

static struct child reader = {.on_exit = on_exit_of_reader};

static char *followed_file(const struct sandbox *sandbox)
{
    const struct spec *spec = &sandbox->spec;
    const struct sources *own = spec->is_updated ? &spec->own_sources : &spec->sources;

    return !sandbox->damage && spec->kind->is_of_pod && own->count > 0 ? own->at[0].file : NULL;
}

static void on_look(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    char *argv[NAMES_PER_CHILD + 3] = {"postern", "follow"};
    struct sandbox *sandbox;
    size_t count = 0;

    TAILQ_FOREACH (sandbox, &sandboxes, link) {
        char *file = followed_file(sandbox);

        if (!file)
            continue;
        follow_start();
        uint64_t stamp = orders_stamp(&(struct texts){&file, 1}) | 1;

        if (stamp == sandbox->following.stamp || reader.pid || count == NAMES_PER_CHILD)
            continue;
        sandbox->following.stamp = stamp;
        argv[2 + count++] = sandbox->spec.name;
    }
    if (count > 0 &&
        child_watch(&reader, launch_program(&(struct launch){.argv = argv, .link = -1})))
        on_exit_of_reader(STATUS_FAILED);
}

void follow_start(void)
{
    if (sandbox_count > 0 && (!timer || !evtimer_pending(timer, NULL)))
        daemon_after(&timer, NS_PER_S, on_look, NULL);
}
