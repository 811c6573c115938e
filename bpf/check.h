/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The name check: feeds a flow's first segments to bpf/opening.h, and judges the name.
 *
 * A segment that ends inside an unknown name is held by dropping it. TCP then keeps it unsent,
 * adds the next write to it and offers the two together, so nothing waits for a timer.
 */
#pragma once

#include "bpf/flow.h"

#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_URG 0x20

struct segment {
    __u32 seq;     /* of the first byte of data */
    __u32 data_at; /* in the packet */
    __u32 data_len;
    __u32 flags;
};

/* A global function, so that the verifier walks the parser's states once. */
GLOBAL __u32 read_opening(struct opening *opening, const struct name *admitted, __u32 byte)
{
    if (!opening || !admitted)
        return OPENING_BAD;
    __u8 at = opening->name_at;
    __u32 result = opening_read(opening, (__u8)byte);

    if (opening->name_at > at) {
        __u8 wanted = ((const __u8 *)admitted)[(__u8)(admitted->len + 2 - at)];

        opening->diverged |= at >= admitted->len || wanted != to_lower((__u8)byte);
    }
    return result;
}

/* What a turn of the loop decides by lies in maps, unknown to the verifier: see walk_start(). */
struct feed {
    struct __sk_buff *skb;
    struct opening *opening;
    struct flow *flow;
    __u32 origin; /* where the stream's first byte would lie in the packet */
    __u32 end;    /* the segment's end, in the stream */
    __u32 result;
};

static long feed_step(__u32 index, struct feed *feed)
{
    struct opening *opening = feed->opening;
    __u8 byte = 0;

    (void)index;
    if (opening->offset >= feed->end)
        return 1;
    if (opening_skip(opening, feed->end - opening->offset))
        return 0;
    if (bpf_skb_load_bytes(feed->skb, feed->origin + opening->offset, &byte, 1))
        feed->result = OPENING_BAD;
    else
        feed->result = read_opening(opening, &feed->flow->name, byte);
    return feed->result != OPENING_MORE && feed->result != OPENING_NAME;
}

static long reverse_step(__u32 index, struct feed *feed)
{
    const struct opening *opening = feed->opening;
    __u8 *name = (__u8 *)&feed->flow->name;
    __u8 from = opening->name_len - 1 - index;

    name[(index + 3) & 0xff] = opening->name[from];
    return 0;
}

/* Reads what is new in a segment. A name that this completes replaces the flow's. */
static __noinline __u32 feed_segment(struct __sk_buff *skb, struct opening *opening,
                                     struct flow *flow, const struct segment *segment)
{
    __u32 start = segment->seq - flow->first_seq;
    struct feed feed = {
        skb, opening, flow, segment->data_at - start, start + segment->data_len, OPENING_MORE};

    /* The server's kernel takes an urgent byte out of the stream, and so reads other text. */
    if (segment->flags & TCP_URG)
        return OPENING_BAD;
    bpf_loop(OPENING_BYTES_MAX + 2, feed_step, &feed, 0);
    if (opening->has_name && !flow->name_shown) {
        __builtin_memset(&flow->name, 0, sizeof(flow->name));
        flow->name.len = opening->name_len;
        bpf_loop(opening->name_len, reverse_step, &feed, 0);
    }
    return feed.result;
}

INLINE enum reason judge_shown_name(const struct sandbox_config *sandbox, struct flow *flow)
{
    __u32 found = match_name(&flow->name, ruleset_tag(sandbox->ruleset), PROTOCOL_TCP, flow->port);

    flow->name_shown = true;
    if (!(found & FOUND_PRIVATE) && !flow->audited)
        flow->guard = GUARD_NONE; /* it was another name that the address had to be fit for */
    if (found & FOUND_DENY)
        return REASON_DENIED;
    return found & FOUND_ALLOW ? REASON_NAME_RULE : REASON_SERVER_NAME;
}

/*
 * Part of a name may go if it begins the name that admitted the flow. It must go if TCP itself
 * cut the segment, since no later write would join it. The name's end is judged either way.
 */
static __noinline bool must_hold(struct __sk_buff *skb, const struct opening *opening, __u32 len)
{
    struct bpf_sock *sk = skb->sk;
    const struct bpf_tcp_sock *tcp = sk ? bpf_tcp_sock(sk) : NULL;
    __u32 mss = skb->gso_size;

    if (!opening_is_in_name(opening) || !opening->diverged)
        return false;
    if (!mss && tcp)
        mss = tcp->mss_cache;
    return !mss || len % mss != 0;
}

/* Ends the check for `reason`, and returns whether the segment passes. */
static __noinline bool end_check(const struct sandbox_config *sandbox, struct flow *flow,
                                 enum reason reason)
{
    struct query query = {.addr = flow->addr,
                          .port = flow->port,
                          .protocol = PROTOCOL_TCP,
                          .reason = reason,
                          .by_address = flow->audited ? FOUND_AUDIT : 0,
                          .guard = flow->guard,
                          .is_opening = true};

    if (flow->name_shown || !reason_passes(reason))
        report(sandbox, &query, flow);
    flow->state = query_passes(&query) ? FLOW_OPEN : FLOW_REFUSED;
    return query_passes(&query);
}

INLINE bool check_opening(struct __sk_buff *skb, struct bpf_sock *sk,
                          const struct sandbox_config *sandbox, struct flow *flow,
                          const struct segment *segment)
{
    if (segment->data_len == 0)
        return true;
    struct opening *opening = bpf_sk_storage_get(&openings, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
    __u32 start = segment->seq - flow->first_seq, end = start + segment->data_len;

    /* Nothing may overtake the parser. TCP sends the segment again. */
    if (!opening || start > opening->offset)
        return flow->audited;
    __u32 result = feed_segment(skb, opening, flow, segment);
    enum reason reason = REASON_NAME_RULE;

    if (opening->has_name && !flow->name_shown)
        reason = judge_shown_name(sandbox, flow);
    bool is_web = flow->port == PORT_HTTP || flow->port == PORT_HTTPS;

    if (reason == REASON_NAME_RULE &&
        (result == OPENING_BAD || (result == OPENING_OTHER && is_web)))
        reason = REASON_BAD_OPENING;
    if (reason != REASON_NAME_RULE || result >= OPENING_DONE) {
        bpf_sk_storage_delete(&openings, sk);
        return end_check(sandbox, flow, reason);
    }
    if (end <= opening->sent)
        return true;
    if (!flow->audited && must_hold(skb, opening, segment->data_len))
        return false;
    opening->sent = end;
    return true;
}
