/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Counters and events. No verdict depends on anything here. */
#pragma once

#include "bpf/judge.h"

#define ABORT_GAP_NS 20000000ULL

INLINE void count_in(struct verdict_counts *counts, __u32 reason, bool audited)
{
    __u64 *row = audited ? counts->audited : counts->verdicts;

    barrier_var(reason); /* or the compiler drops a bound that older verifiers cannot infer */
    if (reason < REASON_SLOTS)
        __sync_fetch_and_add(&row[reason], 1);
}

INLINE struct tally *tally_find(const struct sandbox_config *sandbox)
{
    struct number_key key = number_key(sandbox->id);

    return bpf_map_lookup_elem(&tallies, &key);
}

INLINE bool tally_is_repeat(struct tally *tally, const struct judgement *judgement,
                            const struct name *name)
{
    const struct attempt *attempt = &judgement->attempt;
    const __u32 *words = attempt->addr.words;
    __u32 hash = attempt->port << 16 | judgement->verdict.reason << 8 | attempt->protocol << 1 |
                 judgement->is_opening;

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

INLINE bool emit(const struct sandbox_config *sandbox, const struct judgement *judgement,
                 const struct caller *caller, const struct name *name)
{
    struct kernel_event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);

    if (!event)
        return false;
    __builtin_memset(event, 0, sizeof(*event));
    event->sandbox = sandbox->id;
    event->addr = judgement->attempt.addr;
    event->port = judgement->attempt.port;
    event->protocol = judgement->attempt.protocol;
    event->reason = judgement->verdict.reason;
    event->guard = judgement->evidence.guard;
    event->is_opening = judgement->is_opening;
    if (passes(judgement))
        event->verdict = reason_passes(judgement->verdict.reason) ? EVENT_USE : EVENT_AUDIT;
    if (caller)
        event->caller = *caller;
    if (name)
        event->name = *name;
    if (!judgement->is_opening)
        check_copied_name(sandbox, judgement, &event->name);
    bpf_ringbuf_submit(event, 0);
    return true;
}

/* Counts a verdict, and tells the daemon of a refusal or of any use in audit mode. */
GLOBAL int report_verdict(const struct sandbox_config *sandbox, const struct judgement *judgement,
                          const struct caller *caller, const struct name *shown)
{
    struct verdict_counts *total = bpf_map_lookup_elem(&totals, &(__u32){0});

    if (!sandbox || !judgement || !total)
        return 0;
    bool allowed = reason_passes(judgement->verdict.reason), audited = judgement->verdict.in_audit;

    if (!allowed || !judgement->is_opening)
        count_in(total, judgement->verdict.reason, audited && !allowed);
    if (allowed && (!audited || judgement->verdict.reason == REASON_LOCAL))
        return 0;
    struct tally *tally = tally_find(sandbox);
    const struct name *name = deciding_name(sandbox, judgement);
    __u64 limit = sandbox->events_per_second;

    if (!tally)
        return 0;
    if (!allowed)
        count_in(&tally->counts, judgement->verdict.reason, audited);
    if (judgement->is_opening || (!name && judgement->verdict.reason == REASON_UPLOAD_LIMIT))
        name = shown;
    /* `learn` needs each destination once, so repeats may not use up the whole allowance. */
    if (audited && tally_is_repeat(tally, judgement, name)) {
        if (allowed)
            return 0;
        limit /= 2;
    }
    if (!tally_take(tally, limit) || !emit(sandbox, judgement, caller, name)) {
        __sync_fetch_and_add(&tally->counts.events_dropped, 1);
        __sync_fetch_and_add(&total->events_dropped, 1);
    }
    return 0;
}

/* The verifier lets no global function see the mark whole, since it holds a lock. */
INLINE void report(const struct sandbox_config *sandbox, const struct judgement *judgement,
                   const struct flow *flow)
{
    report_verdict(sandbox, judgement, flow ? &flow->caller : NULL, flow ? &flow->name : NULL);
}

/* Asks the daemon to abort refused sockets. TCP sends again, and so asks again, if this is lost. */
GLOBAL int ask_for_abort(const struct sandbox_config *sandbox)
{
    struct tally *tally = sandbox ? tally_find(sandbox) : NULL;
    __u64 now = bpf_ktime_get_boot_ns();

    if (!tally || now - tally->abort_asked_ns < ABORT_GAP_NS)
        return 0;
    struct kernel_event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);

    if (!event)
        return 0;
    tally->abort_asked_ns = now;
    __builtin_memset(event, 0, sizeof(*event));
    event->sandbox = sandbox->id;
    event->asks_abort = true;
    bpf_ringbuf_submit(event, 0);
    return 0;
}

/* Tells the daemon where else to look for connections when it must abort some. */
GLOBAL int note_other_netns(const struct sandbox_config *sandbox, __u64 cookie)
{
    struct tally *tally = sandbox ? tally_find(sandbox) : NULL;

    if (tally)
        tally->other_netns[cookie % TALLY_NETNS] = cookie;
    return 0;
}
