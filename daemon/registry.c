#include "daemon/registry.h"

#include <search.h>

#include "base/cgroup.h"
#include "protocol/broker_link.h"

struct sandbox_list sandboxes = TAILQ_HEAD_INITIALIZER(sandboxes);
size_t sandbox_count, broker_count;

bool descriptors_hold(size_t sandboxes_wanted, size_t brokers_wanted)
{
    /* A broker takes its listeners and its link. */
    return DESCRIPTORS_OWN + LINK_SOCKETS_MAX * sandboxes_wanted +
               (BROKER_LISTENERS + 1) * brokers_wanted <=
           postern.descriptor_limit;
}

static struct sandbox_list unlisted = TAILQ_HEAD_INITIALIZER(unlisted);
static void *by_id, *by_name, *by_path, *by_tag;
static bool *slot_is_taken;

static int compare_ids(const void *left, const void *right)
{
    const struct sandbox *a = left, *b = right;

    return (a->config.id > b->config.id) - (a->config.id < b->config.id);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct sandbox *)left)->spec.name,
                  ((const struct sandbox *)right)->spec.name);
}

/* Equal if one cgroup holds the other. Sandboxes never nest, so among them this is an order. */
static int compare_paths(const void *left, const void *right)
{
    const char *a = ((const struct sandbox *)left)->path,
               *b = ((const struct sandbox *)right)->path;

    for (; *a && *a == *b; a++)
        b++;
    return (*a == '/' ? 0 : (unsigned char)*a) - (*b == '/' ? 0 : (unsigned char)*b);
}

static int compare_tags(const void *left, const void *right)
{
    uint32_t a = dns_tag((uint32_t)((const struct sandbox *)left)->spec.epoch),
             b = dns_tag((uint32_t)((const struct sandbox *)right)->spec.epoch);

    return (a > b) - (a < b);
}

static struct sandbox *with_tag_of(uint64_t epoch)
{
    struct sandbox **found = tfind(&(struct sandbox){.spec.epoch = epoch}, &by_tag, compare_tags);

    return found ? *found : NULL;
}

uint32_t sandbox_new_epoch(void)
{
    for (;;) {
        uint32_t epoch = 1 + random_u64() % UINT32_MAX;

        if (!with_tag_of(epoch))
            return epoch;
    }
}

static uint32_t take_slot(void)
{
    if (!slot_is_taken)
        slot_is_taken = xcalloc(postern.slot_count, sizeof(*slot_is_taken));
    bool *slot = must(memchr(slot_is_taken, false, postern.slot_count));

    *slot = true;
    postern.counters->slots[slot - slot_is_taken] = (struct dns_sandbox_counters){0};
    return (uint32_t)(slot - slot_is_taken);
}

struct sandbox *sandbox_enlist(uint64_t id, struct spec *spec, const char *path)
{
    struct sandbox *sandbox = xcalloc(1, sizeof(*sandbox));

    sandbox->config.id = id;
    sandbox->spec = *spec;
    *spec = (struct spec){0};
    sandbox->rules.ruleset = &ruleset_of_nothing;
    sandbox->path = xstrdup(path);
    sandbox->slot = take_slot();
    must(tsearch(sandbox, &by_id, compare_ids));
    must(tsearch(sandbox, &by_name, compare_names));
    must(tsearch(sandbox, &by_path, compare_paths));
    must(tsearch(sandbox, &by_tag, compare_tags));
    TAILQ_INSERT_TAIL(&sandboxes, sandbox, link);
    sandbox_count++;
    return sandbox;
}

void sandbox_unlist(struct sandbox *sandbox)
{
    tdelete(sandbox, &by_id, compare_ids);
    tdelete(sandbox, &by_name, compare_names);
    if (sandbox_overlapping(sandbox->path) == sandbox)
        tdelete(sandbox, &by_path, compare_paths);
    if (with_tag_of(sandbox->spec.epoch) == sandbox)
        tdelete(sandbox, &by_tag, compare_tags);
    TAILQ_REMOVE(&sandboxes, sandbox, link);
    TAILQ_INSERT_TAIL(&unlisted, sandbox, link);
    sandbox_count--;
    slot_is_taken[sandbox->slot] = false;
    daemon_drop_event(&sandbox->deadline_timer);
    dns_sockets_close(&sandbox->sockets);
}

void sandbox_discard(struct sandbox *sandbox)
{
    TAILQ_REMOVE(&unlisted, sandbox, link);
    rules_release(&sandbox->rules);
    spec_free(&sandbox->spec);
    free(sandbox->path);
    free(sandbox->damage);
    free(sandbox->following.error);
    free(sandbox->guarding.weakness);
    free(sandbox->unheld);
    free(sandbox);
}

struct sandbox *sandbox_by_id(uint64_t id)
{
    struct sandbox **found = tfind(&(struct sandbox){.config.id = id}, &by_id, compare_ids);

    return found ? *found : NULL;
}

struct sandbox *sandbox_for_event(uint64_t id)
{
    struct sandbox *sandbox = sandbox_by_id(id);

    if (!sandbox)
        TAILQ_FOREACH (sandbox, &unlisted, link)
            if (sandbox->config.id == id)
                break;
    return sandbox;
}

struct sandbox *sandbox_by_name(const char *name)
{
    struct sandbox **found =
        tfind(&(struct sandbox){.spec.name = (char *)name}, &by_name, compare_names);

    return found ? *found : NULL;
}

struct sandbox *sandbox_by_container(const char *container_id)
{
    struct sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &sandboxes, link)
        if (text_equals(sandbox->spec.container_id, container_id))
            break;
    return sandbox;
}

struct sandbox *sandbox_overlapping(const char *path)
{
    struct sandbox **found =
        tfind(&(struct sandbox){.path = (char *)path}, &by_path, compare_paths);

    return found ? *found : NULL;
}

int sandbox_named(const char *name, struct sandbox **found, struct error *error)
{
    *found = name ? sandbox_by_name(name) : NULL;
    return *found ? 0
                  : fail(error, -ENXIO, "no sandbox '%s'; `postern list` shows them", name ?: "");
}

int sandbox_holding(int cgroup, struct sandbox **found)
{
    AUTO_FD int ancestor = -1;

    for (;;) {
        uint64_t id = 0;
        int err = cgroup_id(cgroup, &id);

        if (err || (*found = sandbox_by_id(id)))
            return err;
        cgroup = cgroup_open_parent(cgroup);
        close_at(&ancestor);
        if (cgroup < 0)
            return cgroup == -ENOENT ? 0 : cgroup;
        ancestor = cgroup;
    }
}

int sandbox_holding_id(uint64_t cgroup_id, struct sandbox **found)
{
    *found = sandbox_by_id(cgroup_id);
    AUTO_FD int cgroup = *found ? -1 : cgroup_open_by_id(cgroup_id);

    if (*found)
        return 0;
    return cgroup < 0 ? cgroup : sandbox_holding(cgroup, found);
}

struct texts sandbox_weaknesses(const struct sandbox *sandbox)
{
    struct texts all = {0};

    ARRAY_EACH (reason, &sandbox->spec.weak)
        ARRAY_ADD(&all, xstrdup(*reason));
    if (sandbox->guarding.weakness)
        ARRAY_ADD(&all, xstrdup(sandbox->guarding.weakness));
    if (sandbox->unheld)
        ARRAY_ADD(&all, xstrdup(sandbox->unheld));
    return all;
}

bool sandbox_is_hidden(const struct sandbox *sandbox)
{
    return !sandbox->damage && sandbox->spec.kind && sandbox->spec.kind->is_pause;
}

const struct dns_sandbox_counters *sandbox_dns_counters(const struct sandbox *sandbox)
{
    return &postern.counters->slots[sandbox->slot];
}
