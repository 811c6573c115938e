/* Each feature is tried, since a version number says little about a vendor's kernel. */
#include "daemon/probe.h"

#include <bpf/libbpf.h>
#include <fcntl.h>
#include <sched.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "daemon/report/describe.h"
#include "loader/diag.h"

#define NEWER_KERNEL "boot " KERNEL_NEEDED

/* A probe describes what it found, whether or not it succeeds. */
static int probe_cgroups(struct error *found)
{
    uint64_t id = 0;

    if (!cgroup_mount())
        return fail(found, -ENOSYS, "not mounted");

    AUTO_FD int top = cgroup_open(cgroup_mount());
    int r = top < 0 ? top : cgroup_id(top, &id);
    AUTO_FD int again = r < 0 ? r : cgroup_open_by_id(id);

    if (again < 0)
        return fail_errno(found, again, "cannot open %s by its id", cgroup_mount());
    return fail(found, 0, "mounted on %s", cgroup_mount());
}

static int probe_bpffs(struct error *found)
{
    AUTO_FREE char *list = NULL;

    if (file_read("/proc/filesystems", 1U << 20, &list, NULL) < 0 || !strstr(list, "\tbpf\n"))
        return fail(found, -ENOSYS, "the kernel has none");
    return fail(found, 0, "available");
}

/* Loading is the test. The smaller probes only name what is missing. */
static int probe_programs(struct error *found)
{
    int r = kernel_try(found);
    const char *missing = NULL;

    if (r == 0)
        return fail(found, 0, "the kernel accepts all %d", PROGRAM_COUNT);
    if (r == -EPERM)
        return r;
    if (libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_CGROUP_SOCK_ADDR, NULL) != 1)
        missing = "cgroup hooks";
    else if (libbpf_probe_bpf_map_type(BPF_MAP_TYPE_RINGBUF, NULL) != 1)
        missing = "BPF ring buffers";
    else if (libbpf_probe_bpf_helper(BPF_PROG_TYPE_CGROUP_SKB, BPF_FUNC_loop, NULL) != 1)
        missing = "the helper bpf_loop, of Linux 5.17";
    else if (libbpf_probe_bpf_helper(BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_FUNC_set_retval, NULL) !=
             1)
        missing = "the helper bpf_set_retval in socket hooks, of Linux 6.1";
    else if (access("/sys/kernel/btf/vmlinux", R_OK) < 0)
        missing = "BTF, the description of its own types";
    else if (libbpf_probe_bpf_helper(BPF_PROG_TYPE_CGROUP_SKB, BPF_FUNC_probe_read_kernel, NULL) !=
             1)
        missing = "the helper bpf_probe_read_kernel, which lockdown=confidentiality takes away";
    return missing ? fail(found, r, "the kernel lacks %s", missing) : r;
}

static void keep_socket(const struct diag_socket *socket, void *kept)
{
    *(struct diag_socket *)kept = *socket;
}

static int abort_new_socket(int diag, enum protocol protocol)
{
    struct sockaddr_in anywhere = {.sin_family = AF_INET};
    struct diag_socket listed = {0};
    struct diag_query query = {protocol, ~0U, -1, keep_socket, &listed};
    AUTO_FD int fd = socket(AF_INET, protocol == PROTOCOL_TCP ? SOCK_STREAM : SOCK_DGRAM, 0);

    if (fd < 0 || bind(fd, (struct sockaddr *)&anywhere, sizeof(anywhere)) < 0 ||
        (protocol == PROTOCOL_TCP && listen(fd, 1) < 0))
        return -errno;

    int r = diag_list(diag, &query);

    return r < 0 ? r : diag_abort(diag, &listed);
}

/* In a new network namespace, where the only socket that can be hit is the probe's own. */
static int probe_abort(struct error *found)
{
    if (unshare(CLONE_NEWNET) < 0)
        return fail_errno(found, -errno, "cannot make a network namespace to try it in");

    AUTO_FD int netns = file_open_netns(0);
    AUTO_FD int diag = netns < 0 ? netns : diag_open(netns);
    int r = diag < 0 ? diag : abort_new_socket(diag, PROTOCOL_TCP);

    if (r == 0)
        r = abort_new_socket(diag, PROTOCOL_UDP);
    if (r < 0)
        return fail_errno(found, r, "refused connections will stall instead of ending");
    return fail(found, 0, "works for TCP and UDP");
}

static const struct probe {
    const char *name;
    int (*run)(struct error *found);
    bool required;
    const char *fix;
} probes[] = {
    {"cgroup v2", probe_cgroups, true,
     "boot with systemd.unified_cgroup_hierarchy=1, and run Postern as the host's root"},
    {"BPF file system", probe_bpffs, true, NEWER_KERNEL},
    {"BPF programs", probe_programs, true, "run Postern as the host's root; " NEWER_KERNEL},
    {"socket abort", probe_abort, false,
     "boot a kernel with CONFIG_INET_DIAG_DESTROY and CONFIG_INET_UDP_DIAG"},
};

static void add_result(json_object *results, const struct probe *probe, bool ok, const char *detail)
{
    json_object *result = json_push(results, json_new());

    json_set_text(result, "name", probe->name);
    json_set_flag(result, "ok", ok);
    json_set_flag(result, "required", probe->required);
    json_set_text(result, "detail", detail);
    json_set_text(result, "fix", probe->fix);
}

void probe_print(const char *config_error)
{
    static const struct probe config = {"configuration", NULL, true,
                                        "mend it: the daemon does not start until then"};
    AUTO_JSON json_object *report = json_new();
    json_object *results = json_set(report, "probes", json_new_array());

    describe_config(report);
    for (size_t i = 0; i < COUNT(probes); i++) {
        struct error found = {""};
        bool ok = probes[i].run(&found) == 0;

        add_result(results, &probes[i], ok, found.text);
    }
    add_result(results, &config, !config_error, config_error ? config_error : "no errors");
    json_print(report);
}
