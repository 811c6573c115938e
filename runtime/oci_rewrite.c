#include "runtime/oci_rewrite.h"

#include "confine/capabilities.h"
#include "protocol/info.h"

#define GATEWAY_VARIABLE "AGENT_GATEWAY_HOST"
#define FORWARDING_SYSCTL "net.ipv4.ip_forward"
#define HANDLER_ANNOTATION "run.oci.handler"
#define SOURCES_ANNOTATION "postern.sources"

/* The member, which is made anew if it is missing or of another type. */
static json_object *member(json_object *object, const char *key, json_type type)
{
    json_object *found = json_get(object, key, type);

    if (found)
        return found;
    return json_set(object, key, type == json_type_array ? json_new_array() : json_new());
}

/* ---- The process ---- */

int oci_check_capabilities(uint64_t set, uint64_t permitted, struct error *error)
{
    AUTO(weaknesses_free) struct weaknesses found = {0};

    hardening_judge_capabilities(set, permitted, &found);
    return hardening_refuse(&found, error);
}

/* Removes the bypassing ones from a list of names, and adds the rest to `set`. */
static int strip_capabilities(json_object *list, uint64_t *set, struct error *error)
{
    for (size_t i = json_count(list); i-- > 0;) {
        const char *name = json_text(json_at(list, i));
        uint64_t bit = name ? capability_parse(name) : 0;

        if (!bit)
            return fail(error, -EINVAL, "unknown capability %s", json_line(json_at(list, i)));
        if (bit & CAPABILITIES_BYPASSING)
            json_object_array_del_idx(list, i, 1);
        else
            *set |= bit;
    }
    return 0;
}

int oci_confine_process(json_object *process, uint64_t permitted, struct error *error)
{
    const char *gateway = oci_variable(process, GATEWAY_VARIABLE);
    json_object *lists_by_set = json_get(process, "capabilities", json_type_object);
    uint64_t set = 0;

    if (!json_object_is_type(process, json_type_object))
        return fail(error, -EINVAL, "the engine describes no process");
    if (gateway && *gateway)
        return fail(error, -ENOTSUP,
                    GATEWAY_VARIABLE " asks for a tunnel, which needs iptables and CAP_NET_ADMIN "
                                     "in the container; unset it, and list a forward proxy");
    if (lists_by_set) {
        json_object_object_foreach (lists_by_set, name, list) {
            (void)name;
            if (strip_capabilities(list, &set, error))
                return -EINVAL;
        }
    }
    return oci_check_capabilities(set, permitted, error);
}

void oci_set_variable(json_object *process, const char *name, const char *value)
{
    json_object *environment = member(process, "env", json_type_array);
    AUTO_FREE char *entry = xasprintf("%s=%s", name, value);

    for (size_t i = json_count(environment); i-- > 0;)
        if (oci_value_of(json_at(environment, i), name))
            json_object_array_del_idx(environment, i, 1);
    json_push_text(environment, entry);
}

void oci_set_environment(json_object *process, bool has_info)
{
    oci_set_variable(process, OCI_POLICY_VARIABLE, "*");
    if (has_info)
        oci_set_variable(process, INFO_VARIABLE, PATH_AGENT_INFO);
}

/* ---- Mounts ---- */

/* The original mount goes, rather than being covered: the container may not write through it. */
static void show(json_object *config, const char *source, const char *destination)
{
    static const char *const options[] = {"bind", "ro", "nosuid", "nodev", "noexec"};
    json_object *mounts = member(config, "mounts", json_type_array);

    for (size_t i = json_count(mounts); i-- > 0;) {
        const char *rest = oci_mount_rest(json_at(mounts, i), destination);

        if (rest && !*rest)
            json_object_array_del_idx(mounts, i, 1);
    }
    json_object *mount = json_push(mounts, json_new());

    json_set_text(mount, "destination", destination);
    json_set_text(mount, "type", "bind");
    json_set_text(mount, "source", source);
    for (size_t i = 0; i < COUNT(options); i++)
        json_push_text(member(mount, "options", json_type_array), options[i]);
}

static void make_read_only(json_object *mount)
{
    json_object *options = member(mount, "options", json_type_array);

    for (size_t i = json_count(options); i-- > 0;)
        if (json_is_text(json_at(options, i), "rw"))
            json_object_array_del_idx(options, i, 1);
    if (oci_mount_is_writable(mount))
        json_push_text(options, "ro");
}

json_object *oci_mount_like(json_object *mount, const char *source, const char *destination,
                            bool is_writable)
{
    json_object *copy = NULL, *options = json_get(mount, "options", json_type_array);

    if (json_object_deep_copy(mount, &copy, NULL) < 0)
        abort();
    json_set_text(copy, "source", source);
    json_set_text(copy, "destination", destination);
    json_object *kept = json_set(copy, "options", json_new_array());

    for (size_t i = 0; i < json_count(options); i++)
        if (!json_is_text(json_at(options, i), "ro") && !json_is_text(json_at(options, i), "rw") &&
            !json_is_text(json_at(options, i), "rrw"))
            json_push(kept, json_object_get(json_at(options, i)));
    if (!is_writable)
        make_read_only(copy);
    return copy;
}

/* ---- Namespaces ---- */

static int check_isolation(json_object *config, struct error *error)
{
    AUTO(facts_free) struct facts facts = {0};
    AUTO(weaknesses_free) struct weaknesses found = {0};

    oci_describe(config, &facts);
    hardening_judge_isolation(&facts, &found);
    return hardening_refuse(&found, error);
}

/* In a namespace of its own, a container sees no cgroup but its own. */
static void hide_other_cgroups(json_object *config)
{
    json_object *mounts = json_get(config, "mounts", json_type_array);
    json_object *all =
        member(member(config, "linux", json_type_object), "namespaces", json_type_array);

    for (size_t i = 0; i < json_count(mounts) && !oci_find_namespace(config, "cgroup"); i++)
        if (oci_mounts_cgroups(json_at(mounts, i)))
            json_set_text(json_push(all, json_new()), "type", "cgroup");
}

/* A packet that is only routed passes no socket, and so no hook. */
static void stop_forwarding(json_object *config)
{
    json_object *sysctls =
        member(member(config, "linux", json_type_object), "sysctl", json_type_object);

    if (!json_get_text(sysctls, FORWARDING_SYSCTL))
        json_set_text(sysctls, FORWARDING_SYSCTL, "0");
}

/* Podman makes the namespace itself. One that is joined is its owner's to set up. */
static bool has_own_network(json_object *config, const struct oci_plan *plan)
{
    const char *path = json_get_text(oci_find_namespace(config, "network"), "path") ?: "";

    return oci_has_own_namespace(config, "network") ||
           (text_starts_with(path, "/run/netns/netns-") && !plan->shared[0] && !plan->shared[1]);
}

/* ---- The hook, and what is saved for another `create` ---- */

static json_object *find_hook(json_object *config)
{
    json_object *hooks =
        json_get(json_get(config, "hooks", json_type_object), "createRuntime", json_type_array);

    for (size_t i = 0; i < json_count(hooks); i++)
        if (json_lists(json_at(hooks, i), "args", OCI_HOOK_ARGUMENT))
            return json_at(hooks, i);
    return NULL;
}

/* An engine may copy annotations from the image. It copies no hook, so ours vouches for this. */
const char *oci_saved_sources(json_object *config)
{
    json_object *annotations = json_get(config, "annotations", json_type_object);

    return find_hook(config) ? json_get_text(annotations, SOURCES_ANNOTATION) : NULL;
}

static void set_hook(json_object *config, const char *program)
{
    json_object *hooks = member(config, "hooks", json_type_object);
    json_object *hook = find_hook(config);

    if (!hook)
        hook = json_push(member(hooks, "createRuntime", json_type_array), json_new());
    json_set_text(hook, "path", program);
    json_object *words = json_set(hook, "args", json_new_array());

    json_push_text(words, "postern-runc");
    json_push_text(words, OCI_HOOK_ARGUMENT);
}

/* crun drops what a hook prints unless these name a file, and an image could name any file. */
static void route_hook_output(json_object *annotations, bool routes_hook_errors)
{
    json_object_object_del(annotations, "run.oci.hooks.stdout");
    json_object_object_del(annotations, "run.oci.hooks.stderr");
    if (routes_hook_errors)
        json_set_text(annotations, "run.oci.hooks.stderr", "/proc/self/fd/2");
}

int oci_rewrite(json_object *config, const struct oci_plan *plan, struct error *error)
{
    json_object *process = json_get(config, "process", json_type_object);
    json_object *mounts = json_get(config, "mounts", json_type_array);
    int err = oci_confine_process(process, plan->permitted, error);

    for (size_t i = 0; !err && i < json_count(mounts); i++)
        if (!json_get_text(json_at(mounts, i), "destination"))
            err = fail(error, -EINVAL, "a mount has no destination");
    /* Podman may have it from the image. */
    if (!err &&
        json_get_text(json_get(config, "annotations", json_type_object), HANDLER_ANNOTATION))
        err = fail(error, -ENOTSUP,
                   "the annotation " HANDLER_ANNOTATION " asks crun for another kind of sandbox, "
                   "such as a virtual machine, which cannot be confined");
    if (err)
        return err;
    if (!plan->is_build && has_own_network(config, plan))
        stop_forwarding(config);
    if (!plan->is_build)
        oci_set_environment(process, plan->info && !plan->hides_info);
    /* Buildah gives every step writable cgroups, and has no option against it. */
    for (size_t i = 0; plan->is_build && i < json_count(mounts); i++)
        if (oci_mounts_cgroups(json_at(mounts, i)))
            make_read_only(json_at(mounts, i));
    hide_other_cgroups(config);
    if ((err = check_isolation(config, error)))
        return err;
    /* Said outright, so that nothing depends on what a runtime makes of silence. */
    member(process, "capabilities", json_type_object);
    for (size_t i = 0; i < COUNT(plan->shared); i++)
        if (plan->shared[i])
            make_read_only(plan->shared[i]);
    if (plan->stand_in)
        show(config, plan->stand_in, OCI_POLICY_FILE);
    if (plan->info)
        show(config, plan->info, PATH_AGENT_INFO);
    set_hook(config, plan->hook);
    route_hook_output(member(config, "annotations", json_type_object), plan->routes_hook_errors);
    json_set_text(member(config, "annotations", json_type_object), SOURCES_ANNOTATION,
                  plan->sources);
    return 0;
}
