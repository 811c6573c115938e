/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Holds a sandbox that has CAP_NET_RAW, in a network namespace of its own.
 *
 * No cgroup hook sees a packet socket or an XDP socket, so two programs sit on the namespace's
 * devices. As a frame leaves, the first refuses it if its socket is not one of IP, and else stamps
 * it. As it arrives, at the host's end of a veth or back on `lo`, the second wants that stamp,
 * since a sender can skip the first. The second could not go by the socket: a frame has lost that
 * once it is cut into segments, or looped back. And `lo` matters, because the kernel forwards or
 * answers what is put in there.
 */
#pragma once

#include "bpf/flow.h"

#define TC_GO_ON (-1)
#define TC_DROP 2
#define STAMP 0x706f /* in a field that no socket can set */

/* It counts for the sandbox of the frame's socket, if the frame still has one. */
GLOBAL int report_frame(struct __sk_buff *skb)
{
#pragma nounroll
    for (int level = 1; level <= CGROUP_LEVELS; level++) {
        struct sandbox_config sandbox = {.id = bpf_skb_ancestor_cgroup_id(skb, level)};
        struct number_key key = number_key(sandbox.id);
        const struct guarded *found = bpf_map_lookup_elem(&guarded, &key);

        if (!sandbox.id)
            break;
        if (found) {
            sandbox.events_per_second = found->events_per_second;
            report(&sandbox, &(struct judgement){.verdict.reason = REASON_PACKET_SOCKET}, NULL);
            break;
        }
    }
    return 0;
}

/* A frame with no socket is the kernel's own, such as ARP. */
INLINE int on_frame_leaving(struct __sk_buff *skb)
{
    const struct bpf_sock *sk = skb->sk;

    if (sk && sk->family != AF_INET && sk->family != AF_INET6) {
        report_frame(skb);
        return TC_DROP;
    }
    skb->tc_index = STAMP;
    return TC_GO_ON;
}

INLINE int on_frame_arriving(struct __sk_buff *skb)
{
    if (skb->tc_index != STAMP) {
        report_frame(skb);
        return TC_DROP;
    }
    skb->tc_index = 0;
    return TC_GO_ON;
}

GLOBAL int is_own_source(const struct sandbox_config *sandbox, __be32 source)
{
    struct number_key key = number_key(sandbox ? sandbox->id : 0);
    const struct guarded *own = bpf_map_lookup_elem(&guarded, &key);

#pragma nounroll
    for (__u32 i = 0; own && i < SOURCES_MAX && i < own->count; i++)
        if (own->sources[i] == source)
            return true;
    return false;
}

/* The mark knows, once its flow has been admitted, and that saves a call. */
INLINE bool is_stream(struct bpf_sock *sk, const struct flow *flow)
{
    if (flow->state == FLOW_OPEN)
        return flow->is_tcp;
    sk = bpf_sk_fullsock(sk);
    return sk && sk->type == SOCK_STREAM;
}

/*
 * For the packet hook. The capability also lets an IPv4 socket claim any source. The sandbox's own
 * listener, its kernel or the gateway would then answer to that host, and quote the packet.
 */
INLINE bool has_foreign_source(struct __sk_buff *skb, struct bpf_sock *sk,
                               const struct sandbox_config *sandbox, const struct flow *flow)
{
    /* A stream chooses its source once. */
    if (sk->state != TCP_SYN_SENT && is_stream(sk, flow))
        return false;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const __u8 *ip = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;

    return ip + IPV4_LEN > end ||
           (ip[12] != 127 && !is_own_source(sandbox, *(const __be32 *)(ip + 12)));
}
