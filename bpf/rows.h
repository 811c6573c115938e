/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The rows of `postern traffic`. No verdict depends on anything here. */
#pragma once

#include "bpf/report.h"

/* Too large for the stack. */
static const struct row blank_row;

INLINE __u64 stir(__u64 hash, __u64 word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 32;
}

/* A sandbox does not know its epoch, and so cannot choose two destinations that share a row. */
INLINE __u32 row_id(const struct sandbox_config *sandbox, const struct attempt *attempt,
                    const struct name *name, bool is_inbound)
{
    __u64 hash = stir(sandbox->epoch, (__u64)attempt->port << 40 | (__u64)attempt->protocol << 33 |
                                          (__u64)is_inbound << 32);

    for (int i = 0; !name && i < 4; i++)
        hash = stir(hash, attempt->addr.words[i]);
#pragma nounroll
    for (__u32 i = 0; name && i < sizeof(*name) / 8 && 8 * i < name->len + 3U; i++)
        hash = stir(hash, ((const __u64 *)name)[i]);
    return hash;
}

/* Where no name was needed to admit an address, the one that it was last answered for. */
INLINE const struct name *latest_name(const struct sandbox_config *sandbox, const struct addr *addr)
{
    const struct grant *grant = grant_find(sandbox->id, 0, addr);

    return grant ? name_find(sandbox->id, grant->slots[0].name_id, 0) : NULL;
}

/* The id of a destination's row, which is made if there is room. `name` may be NULL, or empty. */
GLOBAL __u32 row_open(const struct sandbox_config *sandbox, const struct attempt *attempt,
                      const struct name *name, __u32 is_inbound)
{
    if (!sandbox || !attempt)
        return 0;
    if (!name || !name->len)
        name = is_inbound ? NULL : latest_name(sandbox, &attempt->addr);
    struct row_key key = {sandbox->id, row_id(sandbox, attempt, name, is_inbound)};
    struct tally *tally = bpf_map_lookup_elem(&rows, &key) ? NULL : tally_find(sandbox);

    if (!tally || tally->counts.rows >= SANDBOX_ROWS_MAX)
        return key.id;
    /* The number comes first, so that no row is left where the daemon cannot find it. */
    struct number_key number =
        row_number_key(sandbox->epoch, __sync_fetch_and_add(&tally->counts.rows, 1));

    if (bpf_map_update_elem(&row_numbers, &number, &key.id, 0) ||
        bpf_map_update_elem(&rows, &key, &blank_row, BPF_NOEXIST))
        return key.id;
    struct row *row = bpf_map_lookup_elem(&rows, &key);

    if (!row)
        return key.id;
    row->first_ns = row->last_ns = bpf_ktime_get_coarse_ns();
    row->addr = attempt->addr;
    row->port = attempt->port;
    row->is_inbound = is_inbound;
    if (name)
        row->name = *name;
    barrier();
    row->protocol = attempt->protocol;
    return key.id;
}

INLINE void amounts_add(struct amounts *amounts, __s64 connections, __s64 sent, __s64 received)
{
    if (connections)
        __sync_fetch_and_add(&amounts->connections, connections);
    if (sent)
        __sync_fetch_and_add(&amounts->sent, sent);
    if (received)
        __sync_fetch_and_add(&amounts->received, received);
}

/* Negative amounts move a stream to another row. Returns whether there is such a row. */
GLOBAL int row_add(const struct sandbox_config *sandbox, __u32 id, __s64 connections, __s64 sent,
                   __s64 received)
{
    struct verdict_counts *total = bpf_map_lookup_elem(&totals, &(__u32){0});

    if (!sandbox || !total)
        return 0;
    struct row *row = bpf_map_lookup_elem(&rows, &(struct row_key){sandbox->id, id});
    struct tally *tally = row ? NULL : tally_find(sandbox);

    amounts_add(&total->traffic, connections, sent, received);
    if (tally)
        amounts_add(&tally->counts.traffic, connections, sent, received);
    if (!row)
        return 0;
    amounts_add(&row->amounts, connections, sent, received);
    row->last_ns = bpf_ktime_get_coarse_ns();
    return 1;
}

/*
 * The verifier turns both look-ups and the clock into plain loads, so only a row's first packet in
 * each tick makes a call. That one keeps the time of its last use right.
 */
INLINE void row_add_sent(const struct sandbox_config *sandbox, __u32 id, __u32 bytes)
{
    struct running_count *running =
        bpf_map_lookup_elem(&running_counts, &(__u32){id % RUNNING_COUNTS});
    struct verdict_counts *total = bpf_map_lookup_elem(&totals, &(__u32){0});
    __u32 tick = bpf_jiffies64();

    if (!running || !total)
        return;
    bool is_own = running->sandbox == sandbox->id && running->row == id;

    if (is_own && running->tick == tick) {
        __sync_fetch_and_add(&running->sent, bytes);
        __sync_fetch_and_add(&total->traffic.sent, bytes);
    } else if (row_add(sandbox, id, 0, bytes, 0) &&
               (is_own || (!running->sandbox &&
                           !__sync_val_compare_and_swap(&running->sandbox, 0, sandbox->id)))) {
        running->row = id;
        running->tick = tick;
    }
}
