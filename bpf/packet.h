/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The packet hook, which every packet of every socket in the sandbox passes. It catches what the
 * socket hooks do not see: ping, connected UDP, sockets older than the attach, source routes,
 * flows that an edit has cut off, and the opening of a stream.
 */
#pragma once

#include "bpf/account.h"
#include "bpf/frames.h"
#include "bpf/inner.h"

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
    if (ip + IPV6_LEN > end || ip[0] >> 4 != 6)
        return -REASON_IP_OPTIONS;
    bool is_plain = ip[6] == IPPROTO_TCP || ip[6] == IPPROTO_UDP || ip[6] == IPPROTO_ICMPV6;
    const struct addr *ends = (const struct addr *)(ip + 8);

    if (!is_plain && !is_jumbo_segment(ip, end))
        return -REASON_IP_OPTIONS;
    if (is_forged_local(skb, &ends[0], &ends[1]))
        return -REASON_FORGED_LOCAL;
    return is_plain ? IPV6_LEN : IPV6_JUMBO_LEN;
}

/*
 * The resolver believes the engine's DNS, which is on the sandbox's own loopback and may itself ask
 * a server there. So a sandbox never speaks there as one.
 */
static __noinline bool poses_as_dns(struct __sk_buff *skb, __u32 at)
{
    struct addr source = addr_from_v4(0);
    __be16 port = 0;

    if (at == IPV4_LEN)
        bpf_skb_load_bytes(skb, 12, &source.words[3], sizeof(__be32));
    bpf_skb_load_bytes(skb, at, &port, sizeof(port));
    return addr_is_docker_dns(&source) || port == BE16(PORT_DNS);
}

/*
 * A namespace made inside the sandbox has the kernel's own raw sockets for neighbour discovery and
 * multicast listener reports, without which IPv6 does not work. A process's raw socket, which may
 * be older than the attach, could send the same to any host.
 */
static __noinline bool is_ipv6_upkeep(struct __sk_buff *skb, const struct bpf_sock *sk)
{
    __u8 ip[IPV6_LEN + 1];

    if (sk->type != SOCK_RAW || sk->protocol != IPPROTO_ICMPV6 || !is_sent_by_kernel(skb) ||
        bpf_skb_load_bytes(skb, 0, ip, sizeof(ip)))
        return false;
    __u8 next = ip[6], hops = ip[7], type = ip[IPV6_LEN];

    if (next == IPPROTO_HOPOPTS)
        return ip[IPV6_LEN] == IPPROTO_ICMPV6 && hops == 1 && ip[24] == 0xff && ip[25] == 0x02;
    return next == IPPROTO_ICMPV6 && hops == 255 && type >= 133 && type <= 136 &&
           skb->len <= IPV6_LEN + NEIGHBOUR_MESSAGE_MAX;
}

INLINE int refuse_packet(struct __sk_buff *skb, const struct sandbox_config *sandbox,
                         const struct flow *flow, struct judgement *judgement, enum reason reason)
{
    judgement->verdict.reason = reason;
    read_destination(skb, &judgement->attempt);
    report(sandbox, judgement, flow);
    return REFUSE;
}

/* Nearly every packet: its flow was admitted under the rules as they are now, and is checked. */
INLINE bool is_settled(const struct sandbox_config *sandbox, const struct flow *flow,
                       const struct bpf_sock *sk)
{
    return flow->state == FLOW_OPEN && flow->ruleset == sandbox->ruleset &&
           (flow->is_tcp ? sk->state != TCP_SYN_SENT && sk->state != TCP_LISTEN
                         : flow->trust != UDP_EACH_PACKET);
}

INLINE int on_packet(struct __sk_buff *skb)
{
    const struct sandbox_config *sandbox = this_sandbox();
    struct bpf_sock *sk = skb->sk;

    if (!sk || !sandbox->ruleset)
        return REFUSE;
    struct flow *flow = flow_of(sandbox, sk);

    if (flow && is_inner_packet(skb, sandbox, flow))
        return PASS;
    int at = check_ip_header(skb);

    if (at > 0 && skb->ifindex == LOOPBACK_IFINDEX && sandbox->own_netns && poses_as_dns(skb, at))
        at = -REASON_DNS_BYPASS;
    if (at == IPV4_LEN && (sandbox->flags & CONFIG_GUARDED) && flow &&
        flow->netns == NETNS_SANDBOX && has_foreign_source(skb, sk, sandbox, flow))
        at = -REASON_FORGED_LOCAL;
    struct judgement judgement = {0};
    bool is_tcp = flow && flow->is_tcp;

    if (!flow || at < 0 || !is_settled(sandbox, flow, sk)) {
        sk = bpf_sk_fullsock(sk);
        if (!sk)
            return REFUSE;
        is_tcp = sk->type == SOCK_STREAM && sk->protocol == IPPROTO_TCP;
        if (!is_tcp && !is_datagram_socket(sk))
            return is_ipv6_upkeep(skb, sk)
                       ? PASS
                       : refuse_packet(skb, sandbox, flow, &judgement, REASON_SOCKET_TYPE);
        if (!flow || at < 0)
            return refuse_packet(skb, sandbox, flow, &judgement, flow ? -at : REASON_NO_MEMORY);
        if ((is_tcp ? tcp_on_packet(skb, sk, sandbox, flow, &judgement, at)
                    : udp_on_packet(skb, sk, sandbox, flow, &judgement, at)) != PASS)
            return REFUSE;
    }
    return account(skb, sandbox, flow, &judgement, at, is_tcp) ? PASS : REFUSE;
}
