/* The loaded programs and the pinned maps: one set, for all sandboxes. */
#pragma once

#include "base/util.h"
#include "bpf/abi.h"

/* In the order of attaching: a harmless hook first, since storage exists only after one. */
enum hook {
    HOOK_GETPEERNAME4,
    HOOK_GETPEERNAME6,
    HOOK_RECVMSG4,
    HOOK_RECVMSG6,
    HOOK_DEVICE,
    HOOK_EGRESS, /* before those that write marks, in a form that an older one might misread */
    HOOK_CONNECT4,
    HOOK_CONNECT6,
    HOOK_TCP, /* after those, or a listener that it has marked could connect unseen */
    HOOK_SENDMSG4,
    HOOK_SENDMSG6,
    HOOK_BIND4, /* these two only where the network namespace is shared */
    HOOK_BIND6,
    HOOK_SOCKET, /* last: it vouches for a socket, trusting the others to see all that it does */
    /* The programs that go elsewhere than on a sandbox's cgroup. */
    PROGRAM_LEAVE,
    PROGRAM_ARRIVE,
    PROGRAM_HOLD,
    PROGRAM_NOTE,
    PROGRAM_RECEIVED,
    PROGRAM_COUNT,
};

#define HOOK_COUNT PROGRAM_LEAVE

/* Socket hooks got bpf_set_retval() in this version. */
#define KERNEL_NEEDED                                                                              \
    "Linux 6.1 or later, with CONFIG_CGROUP_BPF and CONFIG_DEBUG_INFO_BTF, and without "           \
    "lockdown=confidentiality"

struct kernel {
    int sandboxes, address_rules, name_rules, more_rules, tallies, grants, names, flows, totals,
        events, limits, meters, rows, row_numbers, running_counts, broker_notes, purposes, guarded,
        holds, tap_majors;
    struct {
        int fd;
        int attach_type;
    } programs[PROGRAM_COUNT];
    struct postern_bpf *unloaded; /* until kernel_load() */
};

/* Opens the pinned maps. It makes those that are missing, and upgrades those that are older. */
int kernel_open(struct kernel *kernel, struct error *error);
/* Loads the programs unless that is done. It is slow, so a restart leaves it until DNS is back. */
int kernel_load(struct kernel *kernel, struct error *error);
/* Loads the programs with maps of their own and lets go of them again. */
int kernel_try(struct error *error);

/* Returns once no program can still be reading what was replaced before the call. */
void kernel_wait_for_readers(void);
