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
    HOOK_EGRESS,
    HOOK_CONNECT4,
    HOOK_CONNECT6,
    HOOK_SENDMSG4,
    HOOK_SENDMSG6,
    HOOK_SOCKET, /* last: it vouches for a socket, trusting the others to see all that it does */
    HOOK_COUNT,
};

struct kernel {
    int sandboxes, address_rules, name_rules, more_rules, tallies, grants, names, flows, totals,
        events;
    struct {
        int fd;
        int attach_type;
    } programs[HOOK_COUNT];
    struct postern_bpf *unloaded; /* until kernel_load() */
};

/* Opens the pinned maps, or makes and pins them if there are none. */
int kernel_open(struct kernel *kernel, struct error *error);
/* Loads the programs unless that is done. It is slow, so a restart leaves it until DNS is back. */
int kernel_load(struct kernel *kernel, struct error *error);
/* Loads the programs with maps of their own and lets go of them again. */
int kernel_try(struct error *error);

/* Returns once no program can still be reading what was replaced before the call. */
void kernel_wait_for_readers(void);

int kernel_add_tally(const struct kernel *kernel, uint64_t sandbox);
void kernel_remove_tally(const struct kernel *kernel, uint64_t sandbox);
/* Zero for an unknown sandbox. */
struct verdict_counts kernel_tally(const struct kernel *kernel, uint64_t sandbox);
/* Over all sandboxes, since the maps were made. */
struct verdict_counts kernel_totals(const struct kernel *kernel);

/* Calls `visit` for every entry of a hash map. It may delete the entry. */
int kernel_each_entry(int map, size_t key_size, size_t value_size,
                      void (*visit)(const void *key, const void *value, void *arg), void *arg);
/* Deletes the keys of a map for which `is_stale` holds. */
void kernel_prune(int map, size_t key_size, bool (*is_stale)(const void *key, void *arg),
                  void *arg);
