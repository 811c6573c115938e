#include "loader/hooks.h"

#include <bpf/bpf.h>

#define PROGRAMS_PER_HOOK_MAX 64 /* the kernel's limit */

/* A descriptor if the program is Postern's, of whatever version; else -ENOENT. */
static int open_if_ours(uint32_t id, enum hook hook)
{
    struct bpf_prog_info info = {0};
    uint32_t len = sizeof(info);
    AUTO_FD int fd = bpf_prog_get_fd_by_id(id);

    if (fd < 0 || bpf_obj_get_info_by_fd(fd, &info, &len) < 0)
        return -errno;
    return text_starts_with(info.name, hook < HOOK_COUNT ? "postern_" : "posternx_") ? take_fd(&fd)
                                                                                     : -ENOENT;
}

/* Postern's program on this hook of the cgroup itself, or -ENOENT. */
static int find_attached(int cgroup, int type, enum hook hook)
{
    uint32_t ids[PROGRAMS_PER_HOOK_MAX], count = COUNT(ids);
    int found = bpf_prog_query(cgroup, type, 0, NULL, ids, &count);

    if (found < 0)
        return found;
    found = -ENOENT;
    for (uint32_t i = 0; i < count && found == -ENOENT; i++)
        found = open_if_ours(ids[i], hook);
    return found;
}

static uint32_t id_of(int program)
{
    struct bpf_prog_info info = {0};
    uint32_t len = sizeof(info);

    return bpf_obj_get_info_by_fd(program, &info, &len) < 0 ? 0 : info.id;
}

static int attach(const struct kernel *kernel, int cgroup, enum hook hook)
{
    int type = kernel->programs[hook].attach_type;
    AUTO_FD int old = find_attached(cgroup, type, hook);
    LIBBPF_OPTS(bpf_prog_attach_opts, options, .flags = BPF_F_ALLOW_MULTI);

    if (old < 0 && old != -ENOENT)
        return old;
    if (old >= 0 && id_of(old) == id_of(kernel->programs[hook].fd))
        return 0;
    if (old >= 0) {
        options.flags |= BPF_F_REPLACE;
        options.replace_prog_fd = old;
    }
    return bpf_prog_attach_opts(kernel->programs[hook].fd, cgroup, type, &options);
}

static int detach_type(int cgroup, int type, enum hook hook)
{
    AUTO_FD int fd = find_attached(cgroup, type, hook);
    int err = fd < 0 ? fd : bpf_prog_detach2(fd, cgroup, type);

    return err == -ENOENT ? 0 : err;
}

static int detach(const struct kernel *kernel, int cgroup, enum hook hook)
{
    return detach_type(cgroup, kernel->programs[hook].attach_type, hook);
}

/* A sandbox that 0.2.0 attached has a program there, which only counts. */
static int detach_ingress(int cgroup)
{
    return detach_type(cgroup, BPF_CGROUP_INET_INGRESS, HOOK_TCP);
}

int hooks_configure(const struct kernel *kernel, const struct sandbox_config *config)
{
    return bpf_map_update_elem(kernel->sandboxes, &config->id, config, BPF_ANY);
}

int hooks_configure_broker(const struct kernel *kernel, uint64_t cgroup_id,
                           const struct sandbox_config *config)
{
    struct sandbox_config copy = *config;

    copy.flags |= CONFIG_BROKER;
    copy.broker_slot = 0;
    return bpf_map_update_elem(kernel->sandboxes, &cgroup_id, &copy, BPF_ANY);
}

bool hooks_read_config(const struct kernel *kernel, uint64_t id, struct sandbox_config *config)
{
    return bpf_map_lookup_elem(kernel->sandboxes, &id, config) == 0 && config->id == id;
}

static bool is_optional(enum hook hook)
{
    return hook == HOOK_BIND4 || hook == HOOK_BIND6;
}

int hooks_attach(const struct kernel *kernel, int cgroup, bool own_netns,
                 const struct sandbox_config *config)
{
    int err = attach(kernel, cgroup, 0);

    if (!err && config)
        err = hooks_configure(kernel, config);
    for (int hook = 1; hook < HOOK_COUNT && !err; hook++) {
        err = own_netns && is_optional(hook) ? 0 : attach(kernel, cgroup, hook);
        /* Another program may have this hook to itself. That must not keep a policy off. */
        err = hook == HOOK_TCP && err == -EPERM ? 0 : err;
    }
    return err ?: detach_ingress(cgroup);
}

bool hooks_are_whole(const struct kernel *kernel, int cgroup)
{
    for (int hook = 0; hook < HOOK_COUNT; hook++) {
        AUTO_FD int fd = find_attached(cgroup, kernel->programs[hook].attach_type, hook);

        if (fd < 0 && !is_optional(hook) && hook != HOOK_TCP && hook != HOOK_DEVICE)
            return false;
    }
    return true;
}

int hooks_attach_broker(const struct kernel *kernel, int cgroup)
{
    return hooks_attach(kernel, cgroup, true, NULL) ?: attach(kernel, cgroup, PROGRAM_NOTE);
}

int hooks_attach_hold(const struct kernel *kernel, int cgroup)
{
    return attach(kernel, cgroup, PROGRAM_HOLD);
}

int hooks_detach_hold(const struct kernel *kernel, int cgroup)
{
    return detach(kernel, cgroup, PROGRAM_HOLD);
}

int hooks_detach(const struct kernel *kernel, int cgroup, uint64_t id)
{
    int err = detach_ingress(cgroup);

    for (int hook = HOOK_COUNT - 1; hook >= 0 && !err; hook--)
        err = detach(kernel, cgroup, hook);
    if (err)
        return err;
    /* Storage survives the programs. */
    bpf_map_update_elem(kernel->sandboxes, &id, &(struct sandbox_config){0}, BPF_ANY);
    return 0;
}

void hooks_each_config(const struct kernel *kernel,
                       void (*visit)(const struct sandbox_config *config, void *arg), void *arg)
{
    /* The walk breaks off if its cgroup goes. It starts again, so `visit` may see one twice. */
    for (bool whole = false; !whole;) {
        struct sandbox_config config;
        uint64_t id = 0;
        const uint64_t *after = NULL;

        for (; bpf_map_get_next_key(kernel->sandboxes, after, &id) == 0; after = &id)
            if (bpf_map_lookup_elem(kernel->sandboxes, &id, &config) == 0 && config.id == id)
                visit(&config, arg);
        whole = !after || bpf_map_lookup_elem(kernel->sandboxes, after, &config) == 0;
    }
}
