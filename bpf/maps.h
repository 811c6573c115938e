/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The maps. Each is pinned, and outlives both the daemon and the programs that use it. From its
 * second version on, a map's name ends in that version, which is how loader/pins.c tells them
 * apart.
 */
#pragma once

#include "bpf/abi_guards.h"
#include "bpf/opening.h"

#include <bpf/bpf_helpers.h>

#define INLINE static __always_inline
/* The verifier checks a global function once, apart from its callers, and so wants NULL checks. */
#define GLOBAL __noinline

/* The daemon budgets these entries. */
#define TRIE_ENTRIES_MAX (1 << 24)

#define TRIE(name, key_bytes, value_type)                                                          \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_LPM_TRIE);                                                       \
        __uint(map_flags, BPF_F_NO_PREALLOC);                                                      \
        __uint(max_entries, TRIE_ENTRIES_MAX);                                                     \
        __uint(key_size, key_bytes);                                                               \
        __uint(value_size, sizeof(value_type));                                                    \
    } name SEC(".maps")

#define HASH(name, key_type, value_type, entries)                                                  \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_HASH);                                                           \
        __uint(map_flags, BPF_F_NO_PREALLOC);                                                      \
        __uint(max_entries, entries);                                                              \
        __type(key, key_type);                                                                     \
        __type(value, value_type);                                                                 \
    } name SEC(".maps")

#define PER_SOCKET(name, value_type, flags)                                                        \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_SK_STORAGE);                                                     \
        __uint(map_flags, BPF_F_NO_PREALLOC | (flags));                                            \
        __type(key, int);                                                                          \
        __type(value, value_type);                                                                 \
    } name SEC(".maps")

/* The cgroup that the programs are attached to, not the task's: that may be a child. */
struct {
    __uint(type, BPF_MAP_TYPE_CGROUP_STORAGE);
    __type(key, __u64);
    __type(value, struct sandbox_config);
} sandboxes SEC(".maps");

#define address_rules address_rules_2
#define name_rules name_rules_2
#define more_rules more_rules_2
#define tallies tallies_2
#define totals totals_2
#define broker_notes turns /* the name under which it is pinned */

TRIE(address_rules, sizeof(struct address_rule_key), struct kernel_rule);
TRIE(name_rules, NAME_RULE_KEY_SIZE, struct kernel_rule);
TRIE(more_rules, sizeof(struct number_key), struct kernel_rule);
TRIE(tallies, sizeof(struct number_key), struct tally);
TRIE(limits, sizeof(struct number_key), struct limits);
TRIE(meters, sizeof(struct number_key), struct meters);
TRIE(row_numbers, sizeof(struct number_key), __u32);
TRIE(broker_notes, sizeof(struct number_key), struct broker_note);
TRIE(guarded, sizeof(struct number_key), struct guarded);
TRIE(holds, sizeof(struct hold_key), struct hold);
HASH(rows, struct row_key, struct row, ROWS_MAX);

/* Pinned in this order: grants without names would be damage. */
HASH(names, struct name_key, struct name, NAMES_MAX);
HASH(grants, struct grant_key, struct grant, GRANTS_MAX);

/* Cloned, so that an accepted socket starts with its listener's mark. */
PER_SOCKET(flows, struct flow, BPF_F_CLONE);
PER_SOCKET(redirects, struct redirect, 0);
PER_SOCKET(openings, struct opening, 0);
PER_SOCKET(opening_copies, struct opening_copy, 0);
PER_SOCKET(purposes, struct purpose, 0);

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct tap_majors);
} tap_majors SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, RUNNING_COUNTS);
    __type(key, __u32);
    __type(value, struct running_count);
} running_counts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct verdict_counts);
} totals SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 512 * 1024);
} events SEC(".maps");

INLINE const struct sandbox_config *this_sandbox(void)
{
    return bpf_get_local_storage(&sandboxes, 0);
}
