/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the hooks ask the kernel about sockets and packets. Nothing here decides or writes. */
#pragma once

#include "bpf/maps.h"
#include "bpf/verdict.h"

#define LOOPBACK_IFINDEX 1
#define IPV4_PLAIN 0x45 /* version 4, and a header without options */
#define IPV4_LEN 20
#define IPV6_LEN 40
#define IPV6_JUMBO_LEN 48
#define JUMBO_START 0x0600c204 /* TCP follows; 8 bytes in all; one option, the 4-byte length */

#define TCP_FIN 0x01
#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_URG 0x20

struct segment {
    __u32 seq; /* of the first byte of data */
    __u32 ack;
    __u32 data_at; /* in the packet */
    __u32 data_len;
    __u32 flags;
};

/* UDP, or ping. */
INLINE bool is_datagram_socket(const struct bpf_sock *sk)
{
    return sk->type == SOCK_DGRAM && (sk->protocol == IPPROTO_UDP || sk->protocol == IPPROTO_ICMP ||
                                      sk->protocol == IPPROTO_ICMPV6);
}

INLINE struct addr addr_from_words(const volatile __be32 *words)
{
    return (struct addr){.words = {words[0], words[1], words[2], words[3]}};
}

INLINE void attempt_set_peer(struct attempt *attempt, const struct bpf_sock *sk)
{
    if (sk->family == AF_INET6) {
        attempt->addr = addr_from_words(sk->dst_ip6);
        barrier(); /* the verifier wants each field read at its own constant offset */
    } else {
        attempt->addr = addr_from_v4(sk->dst_ip4);
    }
    attempt->port = BE16(sk->dst_port);
}

/* What a look-up finds, where it finds no sandbox's DNS socket and so returns no tag. */
enum {
    LISTENER_NONE,
    LISTENER_OTHER,
    LISTENER_OWN, /* the sandbox with this epoch may reach it, though it shares the namespace */
};

INLINE __u32 look_up(void *context, struct bpf_sock_tuple *tuple, __u32 size, __u32 protocol,
                     __u32 epoch)
{
    struct bpf_sock *sk = protocol == PROTOCOL_TCP
                              ? bpf_sk_lookup_tcp(context, tuple, size, BPF_F_CURRENT_NETNS, 0)
                              : bpf_sk_lookup_udp(context, tuple, size, BPF_F_CURRENT_NETNS, 0);

    if (!sk)
        return LISTENER_NONE;
    __u32 tag = sk->priority;
    const struct flow *mark = epoch ? bpf_sk_storage_get(&flows, sk, NULL, 0) : NULL;
    bool is_own = mark && mark->epoch == epoch && mark->is_reachable;

    bpf_sk_release(sk);
    return (tag & DNS_TAG_MASK) == DNS_TAG ? tag : is_own ? LISTENER_OWN : LISTENER_OTHER;
}

/* The socket in this namespace that would take a new flow to an address and port. `epoch`
 * may be 0. */
static __noinline __u32 listener_at(void *context, const struct addr *addr, __u32 port,
                                    __u32 protocol, __u32 epoch)
{
    struct bpf_sock_tuple tuple = {0};
    __u32 size = addr_is_v4(addr) ? sizeof(tuple.ipv4) : sizeof(tuple.ipv6);

    if (size == sizeof(tuple.ipv4)) {
        tuple.ipv4.daddr = addr->words[3];
        tuple.ipv4.dport = BE16((__u16)port);
    } else {
        __builtin_memcpy(tuple.ipv6.daddr, addr->words, sizeof(addr->words));
        tuple.ipv6.dport = BE16((__u16)port);
    }
    return look_up(context, &tuple, size, protocol, epoch);
}

/* The same for the packet as it is after NAT. Its addresses and ports lie just as a
 * tuple has them. With `is_reply`, it finds the other end of the packet's own connection. */
static __noinline __u32 receiver_of(struct __sk_buff *skb, __u32 protocol, __u32 epoch,
                                    bool is_reply)
{
    struct bpf_sock_tuple tuple = {0};
    bool is_v4 = skb->protocol == BE16(0x0800);

    if (is_v4 ? bpf_skb_load_bytes(skb, 12, &tuple, sizeof(tuple.ipv4))
              : bpf_skb_load_bytes(skb, 8, &tuple, sizeof(tuple.ipv6)))
        return LISTENER_OTHER;
    /* Or a closed connection between the same ports would hide the listener. */
    if (protocol == PROTOCOL_TCP && !is_reply && is_v4)
        tuple.ipv4.sport = 0;
    else if (protocol == PROTOCOL_TCP && !is_reply)
        tuple.ipv6.sport = 0;
    return look_up(skb, &tuple, is_v4 ? sizeof(tuple.ipv4) : sizeof(tuple.ipv6), protocol, epoch);
}

INLINE enum place place_of_listener(__u32 found)
{
    return found == LISTENER_OWN    ? PLACE_OWN_SOCKET
           : found == LISTENER_NONE ? PLACE_NO_SOCKET
                                    : PLACE_OUTSIDE;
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
    return listener_at(skb, &local, sk->src_port, PROTOCOL_TCP, 0) != LISTENER_NONE;
}

INLINE bool read_destination(struct __sk_buff *skb, struct attempt *attempt)
{
    if (skb->protocol != BE16(0x0800))
        return bpf_skb_load_bytes(skb, 24, &attempt->addr, sizeof(attempt->addr)) == 0;
    attempt->addr = addr_from_v4(0);
    return bpf_skb_load_bytes(skb, 16, &attempt->addr.words[3], sizeof(__be32)) == 0;
}

/*
 * The kernel puts a hop-by-hop header before an IPv6 TCP segment of over 64 KiB, which even a
 * default loopback carries. It has room only for the length, so it cannot steer the packet.
 */
INLINE bool is_jumbo_segment(const __u8 *ip, const __u8 *end)
{
    return ip[6] == IPPROTO_HOPOPTS && ip + IPV6_JUMBO_LEN <= end &&
           *(const __be16 *)(ip + 4) == 0 && *(const __be32 *)(ip + IPV6_LEN) == BE32(JUMBO_START);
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
    segment->ack = BE32(header->ack);
    segment->data_at = at + (header->words >> 4) * 4;
    segment->data_len = skb->len - segment->data_at;
    return true;
}
