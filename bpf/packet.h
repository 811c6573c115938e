/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The packet hook, which every packet of every socket in the sandbox passes. It catches what the
 * socket hooks do not see: ping, connected UDP, sockets older than the attach, source routes,
 * flows that an edit has cut off, and the opening of a stream.
 */
#pragma once

#include "bpf/check.h"

#define LOOPBACK_IFINDEX 1
#define IPV4_PLAIN 0x45 /* version 4, and a header without options */
#define IPV4_LEN 20
#define IPV6_LEN 40
#define NEIGHBOUR_MESSAGE_MAX 40

/*
 * A socket can send to a loopback address through any device. And in IPv6 it can claim any source:
 * whatever local service it talks to, its own listener too, would then answer to that host.
 */
INLINE bool is_forged_local(const struct __sk_buff *skb, const struct addr *source,
                            const struct addr *destination)
{
    if (skb->ifindex != LOOPBACK_IFINDEX)
        return addr_is_loopback(destination);
    return source && !addr_is_loopback(source) && !addr_equal(source, destination);
}

/* Where the transport header starts; or, negated, the reason to refuse the IP header. */
INLINE int check_ip_header(struct __sk_buff *skb)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const __u8 *ip = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;

    if (ip + IPV4_LEN <= end && ip[0] == IPV4_PLAIN) {
        struct addr destination = addr_from_v4(*(const __be32 *)(ip + 16));

        return is_forged_local(skb, NULL, &destination) ? -REASON_FORGED_LOCAL : IPV4_LEN;
    }
    /* An option or an extension header can route a packet through another host. */
    if (ip + IPV6_LEN > end || ip[0] >> 4 != 6 ||
        (ip[6] != IPPROTO_TCP && ip[6] != IPPROTO_UDP && ip[6] != IPPROTO_ICMPV6))
        return -REASON_IP_OPTIONS;
    const struct addr *ends = (const struct addr *)(ip + 8);

    return is_forged_local(skb, &ends[0], &ends[1]) ? -REASON_FORGED_LOCAL : IPV6_LEN;
}

INLINE bool read_destination(struct __sk_buff *skb, struct query *query)
{
    if (skb->protocol != BE16(0x0800))
        return bpf_skb_load_bytes(skb, 24, &query->addr, sizeof(query->addr)) == 0;
    query->addr = addr_from_v4(0);
    return bpf_skb_load_bytes(skb, 16, &query->addr.words[3], sizeof(__be32)) == 0;
}

INLINE bool read_segment(struct __sk_buff *skb, __u32 at, struct segment *segment)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const __u8 *ip = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;
    const struct {
        __be32 ports, seq, ack;
        __u8 words, flags;
    } *header = (const void *)(ip + at);

    if ((const __u8 *)(header + 1) > end)
        return false;
    segment->flags = header->flags;
    segment->seq = BE32(header->seq) + (header->flags & TCP_SYN ? 1 : 0);
    segment->data_at = at + (header->words >> 4) * 4;
    segment->data_len = skb->len - segment->data_at;
    return true;
}

/*
 * A namespace made inside the sandbox has the kernel's own raw sockets for neighbour discovery and
 * multicast listener reports, without which IPv6 does not work.
 */
static __noinline bool is_ipv6_upkeep(struct __sk_buff *skb, const struct bpf_sock *sk)
{
    __u8 ip[IPV6_LEN + 1];

    if (sk->type != SOCK_RAW || sk->protocol != IPPROTO_ICMPV6 ||
        bpf_skb_load_bytes(skb, 0, ip, sizeof(ip)))
        return false;
    __u8 next = ip[6], hops = ip[7], type = ip[IPV6_LEN];

    if (next == IPPROTO_HOPOPTS)
        return ip[IPV6_LEN] == IPPROTO_ICMPV6 && hops == 1 && ip[24] == 0xff && ip[25] == 0x02;
    return next == IPPROTO_ICMPV6 && hops == 255 && type >= 133 && type <= 136 &&
           skb->len <= IPV6_LEN + NEIGHBOUR_MESSAGE_MAX;
}

static __noinline int refuse_packet(struct __sk_buff *skb, const struct sandbox_config *sandbox,
                                    const struct flow *flow, enum reason reason)
{
    struct query query = {.reason = reason};

    read_destination(skb, &query);
    report(sandbox, &query, flow);
    return REFUSE;
}

/* A connection older than the attach counts as accepted if its local port has a listener. */
static __noinline bool has_listener(struct __sk_buff *skb, const struct bpf_sock *sk)
{
    struct addr local;

    if (sk->family == AF_INET6) {
        local = addr_from_words(sk->src_ip6);
        barrier();
    } else {
        local = addr_from_v4(sk->src_ip4);
    }
    return listener_at(skb, &local, sk->src_port, PROTOCOL_TCP) != LISTENER_NONE;
}

/* Judges a TCP flow by the socket's peer, which NAT does not change. Returns whether it passes. */
INLINE bool admit_tcp(struct __sk_buff *skb, struct bpf_sock *sk,
                      const struct sandbox_config *sandbox, struct flow *flow)
{
    struct query query = {.protocol = PROTOCOL_TCP, .established = sk->state != TCP_SYN_SENT};

    query_set_peer(&query, sk);
    query.stays_local = skb->ifindex == LOOPBACK_IFINDEX && flow_owns_netns(sandbox, flow);
    __u64 admitted = flow_holds(flow, &query) ? flow->ruleset : 0; /* TCP has locked the socket */

    if (admitted && admitted == sandbox->ruleset)
        return true;
    if (flow->state == FLOW_NONE && query.established && has_listener(skb, sk)) {
        flow->state = FLOW_INBOUND;
        return true;
    }
    /* The start of a stream that is already under way cannot be checked. */
    bool can_check = admitted ? flow->state == FLOW_OPENING : !query.established;

    if (!admitted)
        flow->name.len = flow->name_shown = 0;
    judge_flow(skb, sandbox, flow, &query, admitted);
    /* The daemon reports a live flow that is cut off, when it aborts it. */
    if (!admitted && (!query.established || query_passes(&query)))
        report(sandbox, &query, flow);
    if (query_passes(&query))
        flow_admit(sandbox, flow, &query, query.checked && can_check ? FLOW_OPENING : FLOW_OPEN);
    else if (sk->state == TCP_SYN_SENT)
        flow->state = FLOW_REFUSED;
    return query_passes(&query);
}

INLINE int on_tcp_packet(struct __sk_buff *skb, struct bpf_sock *sk,
                         const struct sandbox_config *sandbox, struct flow *flow, __u32 at)
{
    struct segment segment;

    if (sk->state == TCP_LISTEN) {
        flow->state = FLOW_INBOUND;
        return PASS;
    }
    if (sk->state != TCP_SYN_SENT && flow->state == FLOW_INBOUND)
        return PASS;
    bool passes = flow->state != FLOW_REFUSED && admit_tcp(skb, sk, sandbox, flow);

    if (passes && flow->state != FLOW_OPENING)
        return PASS;
    if (!read_segment(skb, at, &segment))
        return REFUSE;
    if (passes && (segment.flags & TCP_SYN))
        flow->first_seq = segment.seq;
    if (passes && check_opening(skb, sk, sandbox, flow, &segment))
        return PASS;
    /* A peer that was once allowed is told that the connection is over. */
    if ((segment.flags & TCP_RST) && segment.data_len == 0 && flow->ruleset)
        return PASS;
    if (!passes || flow->state == FLOW_REFUSED) /* and not just held */
        ask_for_sweep(sandbox);
    return REFUSE;
}

INLINE int on_datagram(struct __sk_buff *skb, struct bpf_sock *sk,
                       const struct sandbox_config *sandbox, struct flow *flow, __u32 at)
{
    struct query query = {.protocol = sk->protocol == IPPROTO_UDP ? PROTOCOL_UDP : PROTOCOL_PING};
    bool vouched = flow->vouched && flow->state == FLOW_OPEN;

    if (vouched && flow->has_moved && flow->ruleset != sandbox->ruleset)
        vouched = flow->vouched = false;
    query.stays_local = skb->ifindex == LOOPBACK_IFINDEX && flow_owns_netns(sandbox, flow);
    if (vouched) {
        bpf_spin_lock(&flow->lock);
        query.addr = flow->addr;
        query.port = flow->port;
        bpf_spin_unlock(&flow->lock);
    } else {
        if (!read_destination(skb, &query) ||
            (query.protocol == PROTOCOL_UDP && bpf_skb_load_bytes(skb, at + 2, &query.port, 2)))
            return REFUSE;
        query.port = BE16(query.port);
    }
    __u64 admitted = may_be_dns_socket(&query) ? 0 : flow_admitted_under(flow, &query);

    if (admitted && admitted == sandbox->ruleset)
        return PASS;
    judge_flow(skb, sandbox, flow, &query, admitted);
    if (!admitted || !query_passes(&query))
        report(sandbox, &query, flow);
    if (!query_passes(&query))
        return REFUSE;
    flow_admit(sandbox, flow, &query, FLOW_OPEN);
    return PASS;
}

/* Nearly every packet: its flow was admitted under the rules as they are now, and is checked. */
INLINE bool is_settled(const struct sandbox_config *sandbox, const struct flow *flow,
                       const struct bpf_sock *sk)
{
    return flow->state == FLOW_OPEN && flow->ruleset == sandbox->ruleset &&
           (flow->is_tcp ? sk->state != TCP_SYN_SENT && sk->state != TCP_LISTEN : flow->vouched);
}

INLINE int on_packet(struct __sk_buff *skb)
{
    const struct sandbox_config *sandbox = this_sandbox();
    struct bpf_sock *sk = skb->sk;

    if (!sk || !sandbox->ruleset)
        return REFUSE;
    struct flow *flow = flow_of(sandbox, sk);
    int at = check_ip_header(skb);

    if (flow && at > 0 && is_settled(sandbox, flow, sk))
        return PASS;
    sk = bpf_sk_fullsock(sk);
    if (!sk)
        return REFUSE;
    bool is_tcp = sk->type == SOCK_STREAM && sk->protocol == IPPROTO_TCP;

    if (!is_tcp && !is_datagram_socket(sk))
        return is_ipv6_upkeep(skb, sk) ? PASS
                                       : refuse_packet(skb, sandbox, flow, REASON_SOCKET_TYPE);
    if (!flow)
        return refuse_packet(skb, sandbox, NULL, REASON_NO_MEMORY);
    if (at < 0)
        return refuse_packet(skb, sandbox, flow, -at);
    return is_tcp ? on_tcp_packet(skb, sk, sandbox, flow, at)
                  : on_datagram(skb, sk, sandbox, flow, at);
}
