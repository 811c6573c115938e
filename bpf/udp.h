/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A UDP or ping socket. The packet hook sees a datagram after NAT, and would refuse an allowed
 * address that the host translates. So it takes the socket hooks' word for as long as no datagram
 * can be under way, held back with MSG_MORE say, to a peer that the present rules have not
 * admitted.
 *
 * udp_advance() makes these transitions, and nothing else changes the trust. It only moves forward:
 *
 *   Event       When                                                   From        To
 *   CREATED     a UDP socket is made inside the sandbox                (new)       ONE_PEER
 *   ADMITTED    a peer passes: the first, or the same again            any         the same
 *               another peer                                           ONE_PEER    MANY_PEERS
 *               its own address or socket, which each packet must find any         EACH_PACKET
 *   SENDS_ASIDE a connected socket names a peer that is not its own    ONE_PEER    MANY_PEERS
 *   UNJUDGED    a socket hook lets a peer by that it has not admitted  any         EACH_PACKET
 *               or its peer turns out to need the broker
 *   any, and    the ruleset is no longer the mark's, so an earlier     MANY_PEERS  EACH_PACKET
 *   SENDS       peer may be refused by now
 *
 * A ping socket, and one that is older than the attach, start at EACH_PACKET.
 */
#pragma once

#include "bpf/old_marks.h"

enum udp_event {
    UDP_CREATED,
    UDP_ADMITTED,
    UDP_SENDS_ASIDE,
    UDP_UNJUDGED,
    UDP_SENDS,
};

enum call {
    CALL_CONNECT,
    CALL_SENDMSG
};

/* `judgement` is for UDP_ADMITTED, and else NULL. Threads may send on one socket at once. */
INLINE void udp_advance(const struct sandbox_config *sandbox, struct flow *flow,
                        enum udp_event event, const struct judgement *judgement)
{
    const struct name *name = judgement ? deciding_name(sandbox, judgement) : NULL;
    bool is_local = judgement && is_to_own_address(judgement);

    bpf_spin_lock(&flow->lock);
    bool moves = event == UDP_SENDS_ASIDE || old_mark_had_many_peers(flow) ||
                 (judgement && flow->ruleset && !flow_is_to(flow, &judgement->attempt));

    if (event == UDP_CREATED)
        flow->trust = UDP_ONE_PEER;
    if (moves && flow->trust == UDP_ONE_PEER)
        flow->trust = UDP_MANY_PEERS;
    if (event == UDP_UNJUDGED || is_local ||
        (flow->trust == UDP_MANY_PEERS && flow->ruleset != sandbox->ruleset))
        flow->trust = UDP_EACH_PACKET;
    if (judgement) {
        flow_record(sandbox, flow, judgement, name);
        flow->state = is_local ? FLOW_LOCAL : FLOW_OPEN;
    }
    bpf_spin_unlock(&flow->lock);
    if (name)
        check_copied_name(sandbox, judgement, &flow->name);
}

static __noinline void udp_admit(const struct sandbox_config *sandbox, struct flow *flow,
                                 const struct judgement *judgement)
{
    udp_advance(sandbox, flow, UDP_ADMITTED, judgement);
}

/* As flow_admitted_under(). A neighbour's DNS socket may appear at any time, so none is kept. */
INLINE __u64 udp_admitted_under(struct flow *flow, const struct attempt *attempt)
{
    if (may_be_dns_socket(attempt))
        return 0;
    bpf_spin_lock(&flow->lock);
    __u64 ruleset = flow_admitted_under(flow, attempt);

    bpf_spin_unlock(&flow->lock);
    return ruleset;
}

/*
 * The same for the socket hooks, which the socket's own lock keeps apart. Beside them only the
 * packet hook writes the mark, and while there is one peer it writes no other.
 */
INLINE __u64 udp_call_admitted_under(struct flow *flow, const struct attempt *attempt)
{
    if (flow->trust == UDP_ONE_PEER && flow->state == FLOW_OPEN && !may_be_dns_socket(attempt))
        return flow_admitted_under(flow, attempt);
    return udp_admitted_under(flow, attempt);
}

INLINE void udp_judge(void *context, const struct sandbox_config *sandbox, struct flow *flow,
                      struct judgement *judgement, bool admitted)
{
    judge_flow(context, sandbox, flow, judgement, admitted);
    if (!admitted || udp_admitted_under(flow, &judgement->attempt))
        return;
    /* Another thread moved the socket meanwhile, so that may have been another peer's name. */
    judgement->attempt.established = false;
    judge(sandbox, judgement, NULL);
}

INLINE bool is_left_to_packet_hook(struct bpf_sock_addr *context,
                                   const struct sandbox_config *sandbox, const struct flow *flow,
                                   const struct judgement *judgement, enum call call)
{
    /* libc connects UDP sockets just to rank addresses, so any event waits for a datagram. */
    if (call == CALL_CONNECT)
        return !reason_passes(judgement->verdict.reason) || judgement->verdict.in_audit;
    /* Only the packet's source tells which socket will get it. */
    if (is_to_shared_loopback(sandbox, &judgement->attempt))
        return !reason_passes(judgement->verdict.reason);
    return may_be_own_address(context, sandbox, flow, judgement, false);
}

INLINE int udp_on_peer(struct bpf_sock_addr *context, const struct sandbox_config *sandbox,
                       struct flow *flow, struct judgement *judgement, enum call call)
{
    struct attempt *attempt = &judgement->attempt;
    __u64 admitted = udp_call_admitted_under(flow, attempt);

    if (admitted && admitted == sandbox->ruleset)
        return PASS;
    bool has_other_peer = context->sk->state == TCP_ESTABLISHED && !admitted;

    if (has_other_peer)
        udp_advance(sandbox, flow, UDP_SENDS_ASIDE, NULL);
    if (may_be_dns_socket(attempt) && attempt->port != sandbox->dns_port)
        udp_advance(sandbox, flow, UDP_UNJUDGED, NULL);
    if (!flow->caller.pid)
        flow_note_caller(sandbox, flow, context);
    set_place(attempt, sandbox, flow, addr_is_loopback(&attempt->addr));
    udp_judge(context, sandbox, flow, judgement, admitted);
    flow_note_netns(sandbox, flow, judgement, context);
    if (is_left_to_packet_hook(context, sandbox, flow, judgement, call)) {
        udp_advance(sandbox, flow, UDP_UNJUDGED, NULL);
        return PASS;
    }
    if (!admitted || !passes(judgement))
        report(sandbox, judgement, flow);
    if (!passes(judgement))
        return REFUSE;
    if (call == CALL_CONNECT || !has_other_peer) /* the mark stays with the peer */
        udp_admit(sandbox, flow, judgement);
    return PASS;
}

/* The peer in the mark, if the socket is trusted; else the one in the packet. */
INLINE bool udp_find_peer(struct __sk_buff *skb, const struct sandbox_config *sandbox,
                          struct flow *flow, struct attempt *attempt, __u32 at)
{
    if (flow->trust != UDP_EACH_PACKET)
        udp_advance(sandbox, flow, UDP_SENDS, NULL);
    if (flow->trust != UDP_EACH_PACKET && flow->state == FLOW_OPEN) {
        bpf_spin_lock(&flow->lock);
        attempt->addr = flow->addr;
        attempt->port = flow->port;
        bpf_spin_unlock(&flow->lock);
        return true;
    }
    if (!read_destination(skb, attempt) ||
        (attempt->protocol == PROTOCOL_UDP && bpf_skb_load_bytes(skb, at + 2, &attempt->port, 2)))
        return false;
    attempt->port = BE16(attempt->port);
    return true;
}

INLINE int udp_on_packet(struct __sk_buff *skb, struct bpf_sock *sk,
                         const struct sandbox_config *sandbox, struct flow *flow,
                         struct judgement *judgement, __u32 at)
{
    struct attempt *attempt = &judgement->attempt;

    attempt->protocol = sk->protocol == IPPROTO_UDP ? PROTOCOL_UDP : PROTOCOL_PING;
    if (!udp_find_peer(skb, sandbox, flow, attempt, at))
        return REFUSE;
    set_place(attempt, sandbox, flow, skb->ifindex == LOOPBACK_IFINDEX);
    if (flow->trust == UDP_EACH_PACKET && is_to_shared_loopback(sandbox, attempt))
        attempt->place = place_of_listener(receiver_of(skb, PROTOCOL_UDP, sandbox->epoch, false));
    __u64 admitted = udp_admitted_under(flow, attempt);

    if (admitted && admitted == sandbox->ruleset)
        return PASS;
    udp_judge(skb, sandbox, flow, judgement, admitted);
    if (!admitted || !passes(judgement))
        report(sandbox, judgement, flow);
    if (!passes(judgement))
        return REFUSE;
    udp_admit(sandbox, flow, judgement);
    return PASS;
}
