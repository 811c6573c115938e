#include "inspector/oci_rewrite.h"

#include "confine/capabilities.h"
#include "protocol/info.h"

#define GATEWAY_VARIABLE "AGENT_GATEWAY_HOST"
#define HANDLER_ANNOTATION "run.oci.handler"

/* ---- The process ---- */

static int check_capabilities(uint64_t set, uint64_t permitted, struct error *error)
{
    AUTO(weaknesses_free) struct weaknesses found = {0};

    hardening_judge_capabilities(set, permitted, &found);
    return hardening_refuse(&found, error);
}

int oci_check_added(json_object *names, uint64_t permitted, struct error *error)
{
    uint64_t set = 0;

    for (size_t i = 0; i < json_count(names); i++) {
        const char *name = json_text(json_at(names, i)) ?: "";

        if (!capability_parse(name))
            return fail(error, -EINVAL, "unknown capability '%s'", name);
        set |= capability_parse(name);
    }
    if (set & CAPABILITIES_BYPASSING)
        return fail(error, -EPERM, "CAP_NET_RAW and CAP_NET_ADMIN get past the policy");
    return check_capabilities(set, permitted, error);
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
    return check_capabilities(set, permitted, error);
}

void oci_set_variable(json_object *process, const char *name, const char *value)
{
    json_object *environment = oci_member(process, "env", json_type_array);
    AUTO_FREE char *entry = xasprintf("%s=%s", name, value);

    for (size_t i = json_count(environment); i-- > 0;)
        if (oci_value_of(json_at(environment, i), name))
            json_object_array_del_idx(environment, i, 1);
    json_push_text(environment, entry);
}

/* A `*` alone reads as if nothing were enforced, so this stands beside it. */
#define STAR_NOTE                                                                                  \
    "Postern enforces this container from the host, and the star only turns off a firewall "       \
    "inside it"

void oci_set_environment(json_object *process, bool has_info)
{
    oci_set_variable(process, OCI_POLICY_VARIABLE, "*");
    oci_set_variable(process, OCI_POLICY_VARIABLE "_NOTE",
                     has_info ? STAR_NOTE "; the policy is in " PATH_AGENT_INFO "/policy.txt"
                              : STAR_NOTE);
    if (has_info)
        oci_set_variable(process, INFO_VARIABLE, PATH_AGENT_INFO);
}

/* ---- Mounts ---- */

static void make_read_only(json_object *mount)
{
    json_object *options = oci_member(mount, "options", json_type_array);

    for (size_t i = json_count(options); i-- > 0;)
        if (json_is_text(json_at(options, i), "rw"))
            json_object_array_del_idx(options, i, 1);
    if (oci_mount_is_writable(mount))
        json_push_text(options, "ro");
}

/* ---- Namespaces ---- */

int oci_check_isolation(json_object *config, json_object *process, struct error *error)
{
    AUTO(facts_free) struct facts facts = {0};
    AUTO(weaknesses_free) struct weaknesses found = {0};

    oci_describe(config, &facts);
    facts.is_never_root = oci_is_never_root(config, process);
    hardening_judge_isolation(&facts, &found);
    return hardening_refuse(&found, error);
}

/* In a namespace of its own, a container sees no cgroup but its own. */
static void hide_other_cgroups(json_object *config)
{
    json_object *mounts = json_get(config, "mounts", json_type_array);

    for (size_t i = 0; i < json_count(mounts) && !oci_find_namespace(config, "cgroup"); i++)
        if (oci_mounts_cgroups(json_at(mounts, i)))
            oci_add_cgroup_namespace(config);
}

bool oci_sets_forwarding(json_object *config)
{
    return json_get_text(
        json_get(json_get(config, "linux", json_type_object), "sysctl", json_type_object),
        OCI_FORWARDING_SYSCTL);
}

/* Podman makes the namespace itself. One that is joined is its owner's to set up. */
static bool has_own_network(json_object *config, const struct oci_plan *plan)
{
    const char *path = json_get_text(oci_find_namespace(config, "network"), "path") ?: "";

    return oci_has_own_namespace(config, "network") ||
           (text_starts_with(path, "/run/netns/netns-") && !plan->shared[0] && !plan->shared[1]);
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
    if (!plan->is_build && has_own_network(config, plan) && !oci_sets_forwarding(config))
        oci_stop_forwarding(config);
    if (!plan->is_build)
        oci_set_environment(process, plan->info && !plan->hides_info);
    /* Buildah gives every step writable cgroups, and has no option against it. */
    for (size_t i = 0; plan->is_build && i < json_count(mounts); i++)
        if (oci_mounts_cgroups(json_at(mounts, i)))
            make_read_only(json_at(mounts, i));
    hide_other_cgroups(config);
    if ((err = oci_check_isolation(config, process, error)))
        return err;
    /* Said outright, so that nothing depends on what a runtime makes of silence. */
    oci_member(process, "capabilities", json_type_object);
    for (size_t i = 0; i < COUNT(plan->shared); i++)
        if (plan->shared[i])
            make_read_only(plan->shared[i]);
    if (plan->stand_in)
        oci_show(config, plan->stand_in, OCI_POLICY_FILE);
    if (plan->info)
        oci_show(config, plan->info, PATH_AGENT_INFO);
    return 0;
}
