/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What follows for a packet that has passed: it is held to the upload limits, and then counted.
 *
 * A stream is counted by the highest sequence number seen, so retransmissions count once. A limit
 * takes them all, since a sender can rewrite what is sent again.
 */
#pragma once

#include "bpf/neighbours.h"
#include "bpf/tcp.h"
#include "bpf/udp.h"

#define DATAGRAM_HEADER_LEN 8 /* UDP's, and an echo request's */

/* On the host's loopback, a listed service is outside the sandbox like any other. */
INLINE bool stays_inside(struct __sk_buff *skb, const struct sandbox_config *sandbox,
                         const struct flow *flow, __u32 at)
{
    __be16 port = 0;

    if (skb->ifindex != LOOPBACK_IFINDEX)
        return false;
    if (flow_owns_netns(sandbox, flow) || flow->state == FLOW_LOCAL || flow->state == FLOW_INBOUND)
        return true;
    return bpf_skb_load_bytes(skb, at + 2, &port, sizeof(port)) == 0 &&
           is_service_port(sandbox, BE16(port));
}

static __noinline void start_counting(const struct sandbox_config *sandbox, struct bpf_sock *sk,
                                      struct flow *flow, __u32 seq)
{
    if (sk->state != TCP_SYN_SENT && flow->state != FLOW_INBOUND)
        skip_received(flow, sk);
    flow->count.sent_seq = seq;
    flow->count.is_counted = true;
    row_add(sandbox, flow->count.row, 1, 0, 0);
}

/*
 * Chooses a stream's row and limits. One that shows a name is under that name's limits; one that
 * shows none could be for any name at its address. What it sent before that was known moves along.
 *
 * Under `*` or an address entry any name may be shown, so there it adds limits and lifts none.
 */
INLINE bool choose_row_and_limits(const struct sandbox_config *sandbox, struct flow *flow,
                                  struct attempt *attempt, const struct purpose *purpose)
{
    bool is_inbound = flow->state == FLOW_INBOUND, is_proxied = purpose && purpose->is_proxied;
    const struct name *name = is_proxied ? &purpose->name : &flow->name;
    __u32 charged = is_inbound ? 0 : flow->limits;

    if (is_proxied) {
        attempt->addr = purpose->addr;
        attempt->port = purpose->port;
    }
    if (is_limited(sandbox) && !is_inbound &&
        (is_proxied || flow->state == FLOW_OPENING || flow->name_role != NAME_ADMITTED)) {
        charged = is_proxied || flow->strictness == CHECK_WATCH ? charged : 0;
        charged |= found_for_address(sandbox, attempt) >> FOUND_LIMITS_SHIFT;
        charged |= limits_of_name(sandbox, attempt, name);
    }
    __u32 more = charged & ~flow->charged;

    flow->charged = charged;
    if (flow->count.is_counted && flow->charged_for != CHARGED_FOR_ADMITTED)
        return true;
    __u32 row = row_open(sandbox, attempt, is_inbound ? NULL : name, is_inbound);
    __s64 so_far = flow->count.sent_seq - flow->first_seq;

    if (flow->count.is_counted && row != flow->count.row) {
        row_add(sandbox, flow->count.row, -1, -so_far, 0);
        row_add(sandbox, row, 1, so_far, 0);
    }
    flow->count.row = row;
    return !flow->count.is_counted || spend(sandbox, more, so_far + LIMIT_BYTES_MIN);
}

static __noinline void describe_stream(const struct bpf_sock *sk, const struct flow *flow,
                                       struct attempt *attempt)
{
    attempt->protocol = PROTOCOL_TCP;
    attempt_set_peer(attempt, sk);
    if (flow->state == FLOW_INBOUND)
        attempt->port = sk->src_port;
}

/* For a stream's first packet, and its first after an edit or after it has shown its name. */
static __noinline bool place_stream(struct bpf_sock *sk, const struct sandbox_config *sandbox,
                                    struct flow *flow, struct judgement *judgement, __u32 seq)
{
    describe_stream(sk, flow, &judgement->attempt);
    bool fits = choose_row_and_limits(sandbox, flow, &judgement->attempt, purpose_of(sandbox, sk));

    if (!flow->count.is_counted)
        start_counting(sandbox, sk, flow, seq);
    return fits;
}

static __noinline void refuse_segment(const struct bpf_sock *sk,
                                      const struct sandbox_config *sandbox, struct flow *flow,
                                      struct judgement *judgement)
{
    describe_stream(sk, flow, &judgement->attempt);
    judgement->name_id = 0;
    refuse_upload(sandbox, judgement);
    report(sandbox, judgement, flow);
    tcp_advance(flow, TCP_REFUSED);
}

/* Inline, like all that a settled flow's packet meets: calls are most of what it would cost. */
INLINE bool account_segment(struct __sk_buff *skb, const struct sandbox_config *sandbox,
                            struct flow *flow, struct judgement *judgement, __u32 at)
{
    struct bpf_sock *sk = skb->sk;
    struct segment segment;
    bool fits = true;

    if (!sk || !read_segment(skb, at, &segment))
        return false;
    if (sk->state == TCP_LISTEN || flow->state == FLOW_REFUSED)
        return true;
    enum charged_for wanted = flow->state == FLOW_OPENING && flow->name_role == NAME_ADMITTED
                                  ? CHARGED_FOR_ADMITTED
                                  : CHARGED_FOR_FINAL;

    if (flow->charged_for != wanted) {
        fits = place_stream(sk, sandbox, flow, judgement, segment.seq);
        flow->charged_for = wanted;
    }
    if (segment.ack != flow->count.received_seq)
        count_received(sandbox, flow, sk);
    if (fits && segment.data_len == 0)
        return true;
    if (!fits || !may_send(sandbox, flow->charged, segment.data_len)) {
        refuse_segment(sk, sandbox, flow, judgement);
        return false;
    }
    __s32 more = segment.seq + segment.data_len - flow->count.sent_seq;

    if (more > 0) {
        flow->count.sent_seq += more;
        row_add_sent(sandbox, flow->count.row, more);
    }
    return true;
}

/* Sets where a datagram goes, and returns whether the mark is about that: it may have moved on. */
static __noinline bool describe_datagram(struct __sk_buff *skb,
                                         const struct sandbox_config *sandbox, struct flow *flow,
                                         struct judgement *judgement, __u32 at)
{
    struct attempt *attempt = &judgement->attempt;

    if (!attempt->protocol) /* only a UDP socket is ever settled */
        attempt->protocol = PROTOCOL_UDP;
    attempt->port = 0;
    attempt->established = true;
    read_destination(skb, attempt);
    if (attempt->protocol == PROTOCOL_UDP)
        bpf_skb_load_bytes(skb, at + 2, &attempt->port, sizeof(attempt->port));
    attempt->port = BE16(attempt->port);
    bpf_spin_lock(&flow->lock);
    if (flow->trust == UDP_ONE_PEER && flow->state == FLOW_OPEN) {
        attempt->addr = flow->addr;
        attempt->port = flow->port;
    }
    bool is_marks = flow_is_to(flow, attempt) && flow->ruleset == sandbox->ruleset;

    judgement->evidence.limits = flow->limits;
    bpf_spin_unlock(&flow->lock);
    judgement->name_id = 0;
    return is_marks;
}

static __noinline bool account_datagram(struct __sk_buff *skb, const struct sandbox_config *sandbox,
                                        struct flow *flow, struct judgement *judgement, __u32 at)
{
    const struct name *name =
        judgement->is_by_mark ? &flow->name : deciding_name(sandbox, judgement);
    __u32 len = skb->len - at - DATAGRAM_HEADER_LEN, size = skb->gso_size;
    /* One send can become many datagrams. */
    __u32 least = LIMIT_BYTES_MIN * (size ? (len + size - 1) / size : 1);

    if (!may_send(sandbox, judgement->evidence.limits, len > least ? len : least)) {
        refuse_upload(sandbox, judgement);
        report_verdict(sandbox, judgement, &flow->caller, name);
        return false;
    }
    __u32 row = row_open(sandbox, &judgement->attempt, name, false);

    /* Each change of a socket's row counts as a connection. */
    row_add(sandbox, row, row != (flow->count.row ?: old_mark_last_row(flow)), len, 0);
    flow->count.row = row;
    return true;
}

INLINE bool account(struct __sk_buff *skb, const struct sandbox_config *sandbox, struct flow *flow,
                    struct judgement *judgement, __u32 at, bool is_tcp)
{
    if (stays_inside(skb, sandbox, flow, at))
        return true;
    if (may_get_neighbours(sandbox) && has_new_neighbours(skb, sandbox, flow, at) &&
        !stays_direct(sandbox, flow, judgement))
        return false;
    if (is_tcp)
        return account_segment(skb, sandbox, flow, judgement, at);
    /* With one peer and no limit, its row is that of the datagram before. */
    if (flow->trust == UDP_ONE_PEER && flow->count.row && !is_limited(sandbox)) {
        row_add_sent(sandbox, flow->count.row, skb->len - at - DATAGRAM_HEADER_LEN);
        return true;
    }
    judgement->is_by_mark = describe_datagram(skb, sandbox, flow, judgement, at);
    if (!judgement->is_by_mark && is_limited(sandbox)) {
        judge(sandbox, judgement, NULL);
        if (!passes(judgement)) /* the host has translated it, so it could be under any */
            judgement->evidence.limits = (1U << LIMITS_MAX) - 1;
    }
    return account_datagram(skb, sandbox, flow, judgement, at);
}
