#include "engines/facts.h"

#include <mntent.h>

#include "base/file.h"
#include "base/paths.h"
#include "confine/capabilities.h"
#include "confine/places.h"
#include "engines/adapter.h"
#include "engines/api.h"
#include "policies/custody.h"
#include "protocol/secrets.h"

#define UID_MAP_MAX 65536

/* The bounding set, since `docker exec` and setuid programs get all of it. */
static void read_capabilities(const struct container *container, struct facts *facts)
{
    AUTO_FREE char *status = NULL;

    facts->permitted = capabilities_permitted();
    if (file_read_at(container->proc, "status", PROCESS_STATUS_MAX, &status, NULL) ||
        process_status_number(status, "CapBnd", 0, 16, &facts->capabilities))
        ARRAY_ADD(&facts->unread, xstrdup("its capabilities"));
}

/* Each line is a range: its first id inside, its first id on the host, and its length. */
static bool is_remapped(const struct container *container)
{
    AUTO_FREE char *map = NULL;
    size_t count = 0;

    if (file_read_at(container->proc, "uid_map", UID_MAP_MAX, &map, NULL))
        return false;
    for (char *rest = NULL, *word = strtok_r(map, " \n", &rest); word;
         word = strtok_r(NULL, " \n", &rest))
        if (count++ % 3 == 1 && strcmp(word, "0") == 0)
            return false;
    return count > 0;
}

static void read_kernel_mounts(const struct container *container, struct facts *facts)
{
    AUTO_FILE FILE *table = container_mount_table(container);
    bool writes_sysctls = false;

    if (!table)
        ARRAY_ADD(&facts->unread, xstrdup("its mounts"));
    for (struct mntent *mount; table && (mount = getmntent(table));) {
        AUTO_FREE char *place = text_escape(mount->mnt_dir, strlen(mount->mnt_dir));
        bool is_writable = hasmntopt(mount, "rw");

        if (strcmp(mount->mnt_type, "cgroup") == 0)
            facts_add_mount(facts, MOUNT_CGROUP_V1, place, is_writable);
        else if (strcmp(mount->mnt_type, "cgroup2") == 0)
            facts_add_mount(facts, MOUNT_CGROUP_V2, place, is_writable);
        else if (strcmp(mount->mnt_type, "sysfs") == 0)
            facts_add_mount(facts, MOUNT_SYSFS, place, is_writable);
        if (strcmp(place, "/proc") == 0 || strcmp(place, "/proc/sys") == 0)
            writes_sysctls = is_writable;
    }
    facts_add_mount(facts, MOUNT_PROC, "/proc", writes_sysctls);
}

/* Whether "read-only" reaches the mounts below a bind depends on the engine and on the kernel. */
static bool writes_below(const struct container *container, const char *destination)
{
    AUTO_FILE FILE *table = container_mount_table(container);
    bool is_found = false; /* the table has it elsewhere if its path goes through a link */

    for (struct mntent *mount; table && (mount = getmntent(table));) {
        if (path_within(destination, mount->mnt_dir) && hasmntopt(mount, "rw"))
            return true;
        is_found |= strcmp(destination, mount->mnt_dir) == 0;
    }
    return !is_found;
}

static void read_bind_mounts(const struct container *container, const struct kind *kind,
                             struct facts *facts)
{
    json_object *mounts = json_get(container->inspected, "Mounts", json_type_array);

    if (!mounts)
        ARRAY_ADD(&facts->unread, xstrdup("the engine's list of its mounts"));
    for (size_t i = 0; i < json_count(mounts); i++) {
        const char *source = json_get_text(json_at(mounts, i), "Source");
        const char *destination = json_get_text(json_at(mounts, i), "Destination");

        destination = destination && *destination ? destination : "/";
        /* The engine still lists the mount that the runtime took away. */
        if (kind && kind->hides_policy_file && strcmp(destination, PATH_AGENT_POLICY) == 0)
            continue;
        bool is_writable = json_get_flag(json_at(mounts, i), "RW");

        if (source && source[0] == '/')
            binds_add(&facts->binds,
                      (struct bind){(char *)source, (char *)destination, is_writable,
                                    is_writable || writes_below(container, destination)});
    }
}

void container_facts(const struct container *container, const struct spec *spec,
                     struct facts *facts)
{
    const char *pid_mode = json_get_text(container->host_config, "PidMode");

    read_capabilities(container, facts);
    facts->pid_namespace = container_namespace(container, "pid");
    if (facts->pid_namespace == NAMESPACE_OWN && pid_mode &&
        text_starts_with(pid_mode, "container:"))
        facts->pid_namespace = NAMESPACE_ANOTHERS;
    facts->mount_namespace = container_namespace(container, "mnt");
    facts->cgroup_namespace = container_namespace(container, "cgroup");
    facts->is_remapped = is_remapped(container);
    read_kernel_mounts(container, facts);
    read_bind_mounts(container, spec->kind, facts);
    ARRAY_EACH (source, &spec->sources)
        if (source->file && !custody_is_pinned(source))
            ARRAY_ADD(&facts->policy_files, xstrdup(source->file));
}

static uint64_t capabilities_in(json_object *object, const char *key)
{
    json_object *names = json_get(object, key, json_type_array);
    uint64_t set = 0;

    for (size_t i = 0; i < json_count(names); i++) {
        const char *name = json_text(json_at(names, i)) ?: "";

        set |= strcasecmp(name, "all") == 0 ? capabilities_all() : capability_parse(name);
    }
    return set;
}

/* Docker tells only how they differ from its defaults. Podman's defaults can be configured. */
static uint64_t given_capabilities(json_object *host_config, json_object *podmans)
{
    uint64_t added = capabilities_in(host_config, "CapAdd");
    uint64_t dropped = capabilities_in(host_config, "CapDrop");

    if (podmans)
        return capabilities_in(podmans, "BoundingCaps");
    if (json_get_flag(host_config, "Privileged"))
        return capabilities_all();
    if (added == capabilities_all())
        return added & ~dropped;
    return ((CAPABILITIES_HARMLESS | CAPABILITY(NET_RAW)) & ~dropped) | added;
}

struct engines_word container_engines_word(const struct container *container)
{
    AUTO_FREE char *path = xasprintf("/v4.0.0/libpod/containers/%s/json", container->id);
    AUTO_JSON json_object *podmans = NULL;

    if (adapter_of_socket(container->socket) == &adapter_podman)
        (void)api_get(container->socket, path, &podmans, &(struct error){""});
    const char *runtime = json_get_text(podmans, "OCIRuntime")
                              ?: json_get_text(container->host_config, "Runtime") ?: "";

    return (struct engines_word){
        .capabilities = given_capabilities(container->host_config, podmans),
        .has_own_stack = strcasestr(runtime, "runsc") || strcasestr(runtime, "gvisor") ||
                         strcasestr(runtime, "kata"),
        .has_restart_policy = container_has_restart_policy(container),
        .has_handle = container->config && handle_find(json_line(container->config)),
    };
}
