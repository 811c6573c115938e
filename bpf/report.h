/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Counters and events. No verdict depends on anything here. */
#pragma once

#include "bpf/judge.h"

#define SWEEP_GAP_NS 20000000ULL

INLINE void count_in(struct verdict_counts *counts, __u32 reason, bool audited)
{
    __u64 *row = audited ? counts->audited : counts->verdicts;

    barrier_var(reason); /* or the compiler drops a bound that older verifiers cannot infer */
    __sync_fetch_and_add(&row[reason % REASON_SLOTS], 1);
}

INLINE struct tally *tally_find(const struct sandbox_config *sandbox)
{
    struct number_key key = number_key(sandbox->id);

    return bpf_map_lookup_elem(&tallies, &key);
}

INLINE bool tally_is_repeat(struct tally *tally, const struct query *query, const struct name *name)
{
    const __u32 *words = query->addr.words;
    __u32 hash = query->port << 16 | query->reason << 8 | query->protocol << 1 | query->is_opening;

    for (int i = 0; i < 4; i++)
        hash = (hash ^ words[i]) * 0x9e3779b1;
    for (__u32 i = 0; name && i < sizeof(*name) / 4; i++)
        hash = ((hash << 5 | hash >> 27) ^ ((const __u32 *)name)[i]) * 0x9e3779b1;
    __u32 *recent = &tally->recent[hash >> 28];
    bool seen = *recent == hash;

    *recent = hash;
    return seen;
}

/* Takes one event from this second's allowance, unless `limit` have been taken. */
INLINE bool tally_take(struct tally *tally, __u64 limit)
{
    __u64 now_s = bpf_ktime_get_boot_ns() / NS_PER_S;

    if (tally->window_s != now_s) {
        tally->window_s = now_s;
        tally->window_events = 0;
    }
    return tally->window_events < limit && __sync_fetch_and_add(&tally->window_events, 1) < limit;
}

INLINE bool emit(const struct sandbox_config *sandbox, const struct query *query,
                 const struct caller *caller, const struct name *name)
{
    struct kernel_event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);

    if (!event)
        return false;
    __builtin_memset(event, 0, sizeof(*event));
    event->sandbox = sandbox->id;
    event->addr = query->addr;
    event->port = query->port;
    event->protocol = query->protocol;
    event->reason = query->reason;
    event->guard = query->guard;
    event->is_opening = query->is_opening;
    if (query_passes(query))
        event->verdict = reason_passes(query->reason) ? EVENT_USE : EVENT_AUDIT;
    if (caller)
        event->caller = *caller;
    if (name)
        event->name = *name;
    bpf_ringbuf_submit(event, 0);
    return true;
}

/* Counts a verdict, and tells the daemon of a refusal or of any use in audit mode. */
GLOBAL int report_verdict(const struct sandbox_config *sandbox, const struct query *query,
                          const struct caller *caller, const struct name *shown)
{
    struct verdict_counts *total = bpf_map_lookup_elem(&totals, &(__u32){0});

    if (!sandbox || !query || !total)
        return 0;
    bool allowed = reason_passes(query->reason), audited = query_is_audited(query);

    if (!allowed || !query->is_opening)
        count_in(total, query->reason, audited && !allowed);
    if (allowed && (!audited || query->reason == REASON_LOCAL))
        return 0;
    struct tally *tally = tally_find(sandbox);
    const struct name *name = name_find(grant_owner(sandbox, query->from_hosts), query->name_id);
    __u64 limit = sandbox->events_per_second;

    if (!tally)
        return 0;
    if (!allowed)
        count_in(&tally->counts, query->reason, audited);
    if (query->is_opening)
        name = shown;
    /* `learn` needs each destination once, so repeats may not use up the whole allowance. */
    if (audited && tally_is_repeat(tally, query, name)) {
        if (allowed)
            return 0;
        limit /= 2;
    }
    if (!tally_take(tally, limit) || !emit(sandbox, query, caller, name)) {
        __sync_fetch_and_add(&tally->counts.events_dropped, 1);
        __sync_fetch_and_add(&total->events_dropped, 1);
    }
    return 0;
}

/* The verifier lets no global function see the mark whole, since it holds a lock. */
INLINE void report(const struct sandbox_config *sandbox, const struct query *query,
                   const struct flow *flow)
{
    report_verdict(sandbox, query, flow ? &flow->caller : NULL, flow ? &flow->name : NULL);
}

/* Asks the daemon to abort refused sockets. TCP sends again, and so asks again, if this is lost. */
GLOBAL int ask_for_sweep(const struct sandbox_config *sandbox)
{
    struct tally *tally = sandbox ? tally_find(sandbox) : NULL;
    __u64 now = bpf_ktime_get_boot_ns();

    if (!tally || now - tally->sweep_asked_ns < SWEEP_GAP_NS)
        return 0;
    struct kernel_event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);

    if (!event)
        return 0;
    tally->sweep_asked_ns = now;
    __builtin_memset(event, 0, sizeof(*event));
    event->sandbox = sandbox->id;
    event->asks_sweep = true;
    bpf_ringbuf_submit(event, 0);
    return 0;
}
