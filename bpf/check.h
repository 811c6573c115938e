/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The name check: feeds a flow's first segments to bpf/opening.h, and judges the name.
 *
 * A segment that ends inside an unknown name is held by dropping it. TCP then keeps it unsent,
 * adds the next write to it and offers the two together, so nothing waits for a timer.
 */
#pragma once

#include "bpf/flow.h"

/* What the check makes of one segment. */
enum check {
    CHECK_GOES_ON, /* the segment passes */
    CHECK_HOLDS,   /* it is dropped for now */
    CHECK_PASSED,
    CHECK_FAILED,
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

GLOBAL __u32 end_opening(struct opening *opening)
{
    return opening ? opening_end(opening) : OPENING_BAD;
}

/* What a step of the loop decides by lies in maps, unknown to the verifier: see walk_start(). */
struct feed {
    struct __sk_buff *skb;
    struct opening *opening;
    struct flow *flow;
    __u32 origin; /* where the stream's first byte would lie in the packet */
    __u32 end;    /* the segment's end, in the stream */
    __u32 result;
};

GLOBAL __u32 skip_header(struct __sk_buff *skb, struct opening *opening, __u32 at)
{
    union stride stride;

    return opening && bpf_skb_load_bytes(skb, at, &stride, sizeof(stride)) == 0 &&
           opening_skip_header(opening, &stride);
}

static long feed_step(__u32 index, struct feed *feed)
{
    struct opening *opening = feed->opening;
    __u8 byte = 0;

    (void)index;
    if (opening->offset >= feed->end)
        return 1;
    if (opening_skip(opening, feed->end - opening->offset))
        return 0;
    if (opening_may_skip_header(opening, feed->end - opening->offset) &&
        skip_header(feed->skb, opening, feed->origin + opening->offset))
        return 0;
    if (bpf_skb_load_bytes(feed->skb, feed->origin + opening->offset, &byte, 1))
        feed->result = OPENING_BAD;
    else
        feed->result = read_opening(opening, &feed->flow->name, byte);
    return feed->result != OPENING_MORE && feed->result != OPENING_NAME;
}

/* Writes one character of the shown name over the mark's, and notes whether the two differ. */
static long reverse_step(__u32 index, struct feed *feed)
{
    struct opening *opening = feed->opening;
    __u8 *to = (__u8 *)&feed->flow->name + ((index + 3) & 0xff);
    __u8 from = opening->name_len - 1 - index;
    __u8 shown = opening->name[from];

    opening->diverged |= *to != shown;
    *to = shown;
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
    /* A lenient server answers a request that the end of the stream cuts short. */
    if ((segment->flags & TCP_FIN) && feed.result < OPENING_DONE)
        feed.result = end_opening(opening);
    if (opening_shows_name(opening) && flow->name_role == NAME_ADMITTED) {
        opening->diverged = flow->name.len != opening->name_len;
        if (opening->diverged)
            __builtin_memset(&flow->name, 0, sizeof(flow->name));
        flow->name.len = opening->name_len;
        bpf_loop(opening->name_len, reverse_step, &feed, 0);
        flow->name_role = opening->diverged ? NAME_SHOWN : NAME_ADMITTED_AND_SHOWN;
    }
    return feed.result;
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

    if (!opening_is_in_name(opening) || !opening->diverged ||
        (opening->is_lenient && opening->state == AT_AUTHORITY))
        return false;
    if (!mss && tcp)
        mss = tcp->mss_cache;
    return !mss || len % mss != 0;
}

INLINE bool is_checked_strictly(const struct flow *flow)
{
    return flow->strictness == CHECK_STRICT && port_is_web(flow->port);
}

/* Puts what the stream has shown so far to the verdict, and reports the check's end. */
INLINE enum check judge_opening(const struct sandbox_config *sandbox, const struct flow *flow,
                                struct judgement *judgement, enum opening_result result,
                                bool is_unsteady)
{
    struct attempt *attempt = &judgement->attempt;
    struct evidence *evidence = &judgement->evidence;

    *judgement =
        (struct judgement){.attempt = {.addr = flow->addr,
                                       .port = flow->port,
                                       .protocol = PROTOCOL_TCP,
                                       .way = is_broker(sandbox) ? WAY_BROKERS : WAY_DIRECT},
                           .evidence = evidence_for_opening(flow->audited, flow->strictness),
                           .is_opening = true};
    if (result >= OPENING_OTHER)
        attempt->opens = result == OPENING_OTHER ? OPENS_OTHERWISE : OPENS_BADLY;
    if (is_unsteady)
        attempt->opens = OPENS_UNSTEADY;
    if (flow->name_role != NAME_ADMITTED)
        evidence_show(evidence, found_for_name(sandbox, attempt, &flow->name));
    conclude(judgement);
    bool is_allowed = reason_passes(judgement->verdict.reason);

    if (is_allowed && result < OPENING_DONE)
        return CHECK_GOES_ON;
    /* A fix for a shown name needs no `+private`: another name opened the address. */
    if (flow->name_role != NAME_SHOWN || flow->audited)
        evidence->guard = flow->guard;
    if (evidence->shows_name || !is_allowed)
        report(sandbox, judgement, flow);
    return passes(judgement) ? CHECK_PASSED : CHECK_FAILED;
}

/* `judgement` is only room, of which the programs' stack has little. */
static __noinline enum check check_segment(struct __sk_buff *skb,
                                           const struct sandbox_config *sandbox, struct flow *flow,
                                           const struct segment *segment,
                                           struct judgement *judgement)
{
    __u32 start = segment->seq - flow->first_seq, end = start + segment->data_len;
    struct bpf_sock *sk = skb->sk;

    if (segment->data_len == 0 && (!(segment->flags & TCP_FIN) || start == 0))
        return CHECK_GOES_ON;
    if (!sk)
        return CHECK_FAILED;
    struct opening *opening = bpf_sk_storage_get(&openings, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

    /* Nothing may overtake the parser. TCP sends the segment again. */
    if (!opening || start > opening->offset)
        return flow->audited ? CHECK_GOES_ON : CHECK_HOLDS;
    __u8 role = flow->name_role;

    opening->is_strict = is_checked_strictly(flow);
    opening->is_lenient = flow->strictness != CHECK_STRICT;
    __u32 result = feed_segment(skb, opening, flow, segment);
    enum check check = result >= OPENING_DONE || flow->name_role != role
                           ? judge_opening(sandbox, flow, judgement, result, false)
                           : CHECK_GOES_ON;

    if (check != CHECK_GOES_ON)
        return check;
    if (end <= opening->sent)
        return CHECK_GOES_ON;
    if (!flow->audited && must_hold(skb, opening, segment->data_len))
        return CHECK_HOLDS;
    opening->sent = end;
    return CHECK_GOES_ON;
}
