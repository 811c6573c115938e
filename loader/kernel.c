#include "loader/kernel.h"

#include <fcntl.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>

#include "loader/pins.h"
#include "postern.skel.h"

static void skeleton_free_at(struct postern_bpf **skeleton)
{
    postern_bpf__destroy(*skeleton);
}

/* libbpf's warnings hold the verifier's log, which a bug report needs. */
static int print_warnings(enum libbpf_print_level level, const char *format, va_list args)
{
    return level == LIBBPF_WARN && geteuid() == 0 ? vfprintf(stderr, format, args) : 0;
}

static int load(struct postern_bpf *skeleton, struct error *error)
{
    int err = postern_bpf__load(skeleton);

    if (err == -EPERM)
        return fail(error, err,
                    "not permitted to load BPF programs; that needs root's CAP_BPF, "
                    "CAP_NET_ADMIN and CAP_PERFMON, outside any user namespace");
    if (err)
        return fail_errno(error, err,
                          "the kernel refuses the BPF programs; Postern needs " KERNEL_NEEDED);
    return 0;
}

/* Bare descriptors are kept, so that libbpf's copy of the object can go. */
#define COPY(fd) fcntl(fd, F_DUPFD_CLOEXEC, 0)
#define KEEP_AS(field, pin) ((kernel->field = COPY(bpf_map__fd(pins_find(from->obj, pin)))) >= 0)
#define KEEP(map) KEEP_AS(map, #map)

static bool keep_maps(struct kernel *kernel, const struct postern_bpf *from)
{
    return KEEP(sandboxes) && KEEP(address_rules) && KEEP(name_rules) && KEEP(more_rules) &&
           KEEP(tallies) && KEEP(grants) && KEEP(names) && KEEP(flows) && KEEP(totals) &&
           KEEP(events) && KEEP(limits) && KEEP(meters) && KEEP(rows) && KEEP(row_numbers) &&
           KEEP_AS(broker_notes, "turns") && KEEP(purposes) && KEEP(guarded) && KEEP(holds) &&
           KEEP(tap_majors) && KEEP(running_counts);
}

static int keep_programs(struct kernel *kernel, const struct postern_bpf *from)
{
    const struct bpf_program *programs[PROGRAM_COUNT] = {
        [HOOK_GETPEERNAME4] = from->progs.postern_getpeername4,
        [HOOK_GETPEERNAME6] = from->progs.postern_getpeername6,
        [HOOK_RECVMSG4] = from->progs.postern_recvmsg4,
        [HOOK_RECVMSG6] = from->progs.postern_recvmsg6,
        [HOOK_TCP] = from->progs.postern_tcp,
        [HOOK_EGRESS] = from->progs.postern_egress,
        [HOOK_SOCKET] = from->progs.postern_socket,
        [HOOK_BIND4] = from->progs.postern_bind4,
        [HOOK_BIND6] = from->progs.postern_bind6,
        [HOOK_CONNECT4] = from->progs.postern_connect4,
        [HOOK_CONNECT6] = from->progs.postern_connect6,
        [HOOK_SENDMSG4] = from->progs.postern_sendmsg4,
        [HOOK_SENDMSG6] = from->progs.postern_sendmsg6,
        [HOOK_DEVICE] = from->progs.postern_device,
        [PROGRAM_LEAVE] = from->progs.posternx_leave,
        [PROGRAM_ARRIVE] = from->progs.posternx_arrive,
        [PROGRAM_HOLD] = from->progs.posternx_hold,
        [PROGRAM_NOTE] = from->progs.posternx_note,
        [PROGRAM_RECEIVED] = from->progs.posternx_count,
    };

    for (int hook = 0; hook < PROGRAM_COUNT; hook++) {
        int fd = COPY(bpf_program__fd(programs[hook]));

        if (fd < 0)
            return -errno;
        kernel->programs[hook].fd = fd;
        kernel->programs[hook].attach_type = (int)bpf_program__expected_attach_type(programs[hook]);
    }
    return 0;
}

int kernel_open(struct kernel *kernel, struct error *error)
{
    libbpf_set_print(print_warnings);
    AUTO(skeleton_free_at) struct postern_bpf *skeleton = must(postern_bpf__open());
    bool are_all_there = false;
    int err = pins_reuse(skeleton->obj, &are_all_there, error);

    /* Loading is what makes a map. Nothing is pinned for programs that the kernel refuses. */
    if (!err && !are_all_there && !(err = load(skeleton, error)))
        err = pins_complete(skeleton->obj, error);
    if (!err && !keep_maps(kernel, skeleton))
        return fail_errno(error, -errno, "cannot hold the BPF maps");
    if (!err)
        kernel->unloaded = TAKE(skeleton);
    return err;
}

int kernel_load(struct kernel *kernel, struct error *error)
{
    const struct postern_bpf *skeleton = kernel->unloaded;

    if (!skeleton)
        return 0;
    int err =
        bpf_program__fd(skeleton->progs.postern_egress) >= 0 ? 0 : load(kernel->unloaded, error);

    if (!err && (err = keep_programs(kernel, skeleton)))
        return fail_errno(error, err, "cannot hold the BPF programs");
    if (!err)
        postern_bpf__destroy(TAKE(kernel->unloaded));
    return err;
}

int kernel_try(struct error *error)
{
    libbpf_set_print(NULL);
    AUTO(skeleton_free_at) struct postern_bpf *skeleton = must(postern_bpf__open());

    return load(skeleton, error);
}

void kernel_wait_for_readers(void)
{
    /* This waits out an RCU grace period. Tickless kernels refuse it, and get a long pause. */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0) < 0)
        usleep(100000);
}
