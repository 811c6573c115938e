/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A TCP flow. tcp_next() makes these transitions, and nothing else changes the state. TCP holds the
 * socket's lock in each hook, so the mark needs none.
 *
 *   Event            When                                              From       To
 *   CONNECTS         connect(), also on a socket that is used again    any        NONE
 *   MAY_BE_LOCAL     it is refused, unless the address is its own      NONE       UNPROVEN
 *   ADMITTED         the verdict is to pass, or the name check passes  any        OPEN
 *                    or it is redirected to the broker
 *   ADMITTED_LOCAL   it goes through `lo` to its own address or socket any        LOCAL
 *   NAME_WANTED      the verdict is to check the name, before the      any        OPENING
 *                    first byte is sent
 *   NAME_WANTED_LATE the same verdict, for a stream that is under way  OPENING    OPENING
 *                                                                      any other  OPEN
 *   ACCEPTS          it listens, or is older than the attach and its   any        INBOUND
 *                    port has a listener; a child inherits the state
 *   REFUSED          its SYN or its opening is refused, it meets an    any        REFUSED
 *                    upload limit, or it was accepted and replies to
 *                    the outside in quarantine
 *
 * Only CONNECTS and ACCEPTS leave REFUSED, and both take a socket that has no connection. A live
 * flow that an edit cuts off keeps its state: its mark then names an old ruleset, so each of its
 * packets is judged again and dropped, until the daemon aborts it.
 */
#pragma once

#include "bpf/limits.h"
#include "bpf/notes.h"
#include "bpf/received.h"
#include "bpf/zero_copy.h"

enum tcp_event {
    TCP_CONNECTS,
    TCP_MAY_BE_LOCAL,
    TCP_ADMITTED,
    TCP_ADMITTED_LOCAL,
    TCP_NAME_WANTED,
    TCP_NAME_WANTED_LATE,
    TCP_ACCEPTS,
    TCP_REFUSED,
};

INLINE enum flow_state tcp_next(enum flow_state state, enum tcp_event event)
{
    if (event == TCP_CONNECTS || event == TCP_ACCEPTS)
        return event == TCP_CONNECTS ? FLOW_NONE : FLOW_INBOUND;
    if (event == TCP_REFUSED || state == FLOW_REFUSED)
        return FLOW_REFUSED;
    if (event == TCP_MAY_BE_LOCAL)
        return FLOW_UNPROVEN;
    if (event == TCP_ADMITTED_LOCAL)
        return FLOW_LOCAL;
    if (event == TCP_NAME_WANTED || (event == TCP_NAME_WANTED_LATE && state == FLOW_OPENING))
        return FLOW_OPENING;
    return FLOW_OPEN;
}

INLINE void tcp_advance(struct flow *flow, enum tcp_event event)
{
    flow->state = tcp_next(flow->state, event);
    if (event == TCP_CONNECTS)
        flow->ruleset = 0;
    if (event == TCP_ACCEPTS) { /* its children start from this */
        flow->charged_for = CHARGED_FOR_NONE;
        flow->count = (struct flow_count){0};
    }
}

static __noinline void tcp_admit(const struct sandbox_config *sandbox, struct flow *flow,
                                 const struct judgement *judgement)
{
    enum tcp_event event = is_to_own_address(judgement) ? TCP_ADMITTED_LOCAL : TCP_ADMITTED;

    if (judgement->verdict.action == ACTION_CHECK_NAME ||
        judgement->verdict.action == ACTION_WATCH_NAME)
        event = judgement->attempt.established ? TCP_NAME_WANTED_LATE : TCP_NAME_WANTED;
    flow_record(sandbox, flow, judgement, deciding_name(sandbox, judgement));
    if (flow->name_role == NAME_ADMITTED)
        check_copied_name(sandbox, judgement, &flow->name);
    flow->charged_for = CHARGED_FOR_NONE;
    tcp_advance(flow, event);
}

/* If the stream is to show a name, the one that it was last answered is the best guess at that. */
static __noinline void tcp_pay_for_connecting(const struct sandbox_config *sandbox,
                                              struct judgement *judgement)
{
    __u32 mask = judgement->evidence.limits;

    if (judgement->verdict.action == ACTION_CHECK_NAME)
        mask = limits_of_name(sandbox, &judgement->attempt, deciding_name(sandbox, judgement));
    if (!may_send(sandbox, mask, LIMIT_BYTES_MIN))
        refuse_upload(sandbox, judgement);
}

/* connect() starts afresh, also on a socket that has had a connection before. */
INLINE void tcp_start_over(struct bpf_sock_addr *context, struct flow *flow)
{
    if (flow->is_tcp) {
        forget_opening(context->sk);
        bpf_sk_storage_delete(&redirects, context->sk);
    }
    flow->count = (struct flow_count){0};
    flow->first_seq = 0;
    tcp_advance(flow, TCP_CONNECTS);
}

INLINE int tcp_on_connect(struct bpf_sock_addr *context, const struct sandbox_config *sandbox,
                          struct flow *flow, struct judgement *judgement)
{
    struct attempt *attempt = &judgement->attempt;

    flow_note_caller(sandbox, flow, context);
    set_place(attempt, sandbox, flow, addr_is_loopback(&attempt->addr));
    if (is_to_shared_loopback(sandbox, attempt))
        attempt->place = place_of_listener(
            listener_at(context, &attempt->addr, attempt->port, PROTOCOL_TCP, sandbox->epoch));
    if (sandbox->broker_slot && flow->netns == NETNS_SANDBOX)
        attempt->way = WAY_MAY_REDIRECT;
    judge_flow(context, sandbox, flow, judgement, false);
    if (may_be_own_address(context, sandbox, flow, judgement, true)) {
        tcp_advance(flow, TCP_MAY_BE_LOCAL);
        return PASS;
    }
    flow->name.len = 0;
    const struct purpose *purpose = purpose_of(sandbox, context->sk);
    bool is_brokered = judgement->verdict.action == ACTION_BROKER;

    /* The broker reports this, with the name that was shown. */
    if (purpose && purpose->needs_grant && !is_granted(sandbox, &attempt->addr, &purpose->name)) {
        bpf_set_retval(-ENOKEY);
        return REFUSE;
    }
    if (is_brokered && !broker_listens(context, sandbox, addr_is_v4(&attempt->addr)))
        judgement->verdict = (struct verdict){.reason = REASON_BROKER_DOWN};
    else if (is_brokered && !keep_destination(context, attempt))
        judgement->verdict = (struct verdict){.reason = REASON_NO_MEMORY};
    if (is_limited(sandbox) && passes(judgement) && judgement->verdict.reason != REASON_LOCAL &&
        !is_brokered)
        tcp_pay_for_connecting(sandbox, judgement);
    report(sandbox, judgement, flow);
    /* What it would get unconfined, and what a program that waits for its server expects. */
    if (!passes(judgement) && judgement->verdict.reason == REASON_NO_LISTENER)
        bpf_set_retval(-ECONNREFUSED);
    if (!passes(judgement))
        return REFUSE;
    flow_note_netns(sandbox, flow, judgement, context);
    tcp_admit(sandbox, flow, judgement);
    if (is_brokered)
        redirect_to_broker(sandbox, flow);
    return PASS;
}

/* Judges a flow by the socket's peer, which NAT does not change. Returns whether it passes. */
INLINE bool tcp_judge_peer(struct __sk_buff *skb, struct bpf_sock *sk,
                           const struct sandbox_config *sandbox, struct flow *flow,
                           struct judgement *judgement)
{
    struct attempt *attempt = &judgement->attempt;

    attempt->protocol = PROTOCOL_TCP;
    attempt->established = sk->state != TCP_SYN_SENT;
    attempt_set_peer(attempt, sk);
    set_place(attempt, sandbox, flow, skb->ifindex == LOOPBACK_IFINDEX);
    /* Each SYN must find its own listener, which may have closed. Later the peer cannot change. */
    if (flow->state == FLOW_LOCAL && is_to_shared_loopback(sandbox, attempt) &&
        (attempt->established ||
         receiver_of(skb, PROTOCOL_TCP, sandbox->epoch, false) == LISTENER_OWN))
        attempt->place = PLACE_OWN_SOCKET;
    __u64 admitted = flow_admitted_under(flow, attempt);

    if (admitted && admitted == sandbox->ruleset)
        return true;
    if (flow->state == FLOW_NONE && attempt->established && has_listener(skb, sk)) {
        bool is_older = flow->count.receiving == RECEIVING_UNKNOWN; /* see on_tcp_event() */

        tcp_advance(flow, TCP_ACCEPTS);
        if (is_older)
            skip_received(flow, sk);
        return true;
    }
    judge_flow(skb, sandbox, flow, judgement, admitted);
    /* The daemon reports a live flow that is cut off, when it aborts it. */
    if (!admitted && (!attempt->established || passes(judgement)))
        report(sandbox, judgement, flow);
    if (passes(judgement))
        tcp_admit(sandbox, flow, judgement);
    else if (sk->state == TCP_SYN_SENT)
        tcp_advance(flow, TCP_REFUSED);
    return passes(judgement);
}

/*
 * No policy judges an accepted connection, but in quarantine its peer must be inside. On the host's
 * loopback that is a socket of the sandbox's own, or one that has closed and can read nothing.
 */
static __noinline bool tcp_may_reply(struct __sk_buff *skb, const struct sandbox_config *sandbox,
                                     struct flow *flow, struct judgement *judgement)
{
    if (skb->ifindex == LOOPBACK_IFINDEX) {
        __u32 peer = sandbox->own_netns ? LISTENER_OWN
                                        : receiver_of(skb, PROTOCOL_TCP, sandbox->epoch, true);

        if (peer == LISTENER_OWN || peer == LISTENER_NONE)
            return true;
    }
    judgement->verdict = (struct verdict){.reason = REASON_QUARANTINED};
    judgement->attempt.protocol = judgement->attempt.port = 0;
    read_destination(skb, &judgement->attempt);
    report(sandbox, judgement, flow);
    return false;
}

INLINE int tcp_on_packet(struct __sk_buff *skb, struct bpf_sock *sk,
                         const struct sandbox_config *sandbox, struct flow *flow,
                         struct judgement *judgement, __u32 at)
{
    struct segment segment;

    if (sk->state == TCP_LISTEN)
        tcp_advance(flow, TCP_ACCEPTS);
    bool is_admitted =
        (sk->state != TCP_SYN_SENT && flow->state == FLOW_INBOUND) ||
        (flow->state != FLOW_REFUSED && tcp_judge_peer(skb, sk, sandbox, flow, judgement));

    if (is_admitted && flow->state == FLOW_INBOUND) {
        if (!(sandbox->flags & CONFIG_QUARANTINED) || tcp_may_reply(skb, sandbox, flow, judgement))
            return PASS;
        if (sk->state == TCP_LISTEN)
            return REFUSE;
        tcp_advance(flow, TCP_REFUSED);
        flow->ruleset = sandbox->ruleset; /* its peer was once allowed, and gets the reset */
        is_admitted = false;
    }
    if (is_admitted && sk->state == TCP_SYN_SENT && is_to_broker(sandbox, flow))
        return leave_note(skb, sk, sandbox, flow, at) ? PASS : REFUSE;
    if (is_admitted && flow->state != FLOW_OPENING)
        return PASS;
    if (!read_segment(skb, at, &segment))
        return REFUSE;
    if (is_admitted && (segment.flags & TCP_SYN))
        flow->first_seq = segment.seq;
    if (is_admitted) {
        enum check check = check_opening(skb, sk, sandbox, flow, &segment, judgement);

        if (check >= CHECK_PASSED) {
            forget_opening(sk);
            tcp_advance(flow, check == CHECK_PASSED ? TCP_ADMITTED : TCP_REFUSED);
        }
        if (check != CHECK_FAILED)
            return check == CHECK_HOLDS ? REFUSE : PASS;
    }
    /* A peer that was once allowed is told that the connection is over. */
    if ((segment.flags & TCP_RST) && segment.data_len == 0 &&
        (flow->ruleset || flow->count.is_counted))
        return PASS;
    ask_for_abort(sandbox);
    return REFUSE;
}
