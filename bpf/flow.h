/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A socket's mark, and what the hooks need to know of sockets. */
#pragma once

#include "bpf/report.h"

enum {
    REFUSE,
    PASS
};

/* The socket's mark, made if need be. A mark from an earlier attach counts for nothing. */
INLINE struct flow *flow_of(const struct sandbox_config *sandbox, void *sk)
{
    struct flow *flow = bpf_sk_storage_get(&flows, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

    if (flow && flow->epoch != sandbox->epoch) {
        flow->state = FLOW_NONE;
        flow->ruleset = 0;
        flow->vouched = false;
        flow->caller.pid = 0;
        flow->epoch = sandbox->epoch;
    }
    return flow;
}

/* The packet hook knows neither the process nor the namespace, so the socket hooks note them. */
INLINE void flow_note_caller(const struct sandbox_config *sandbox, struct flow *flow, void *context)
{
    __u64 cookie = bpf_get_netns_cookie(context);

    if (cookie == sandbox->netns_cookie)
        flow->netns = NETNS_SANDBOX;
    else
        flow->netns = cookie == sandbox->host_netns_cookie ? NETNS_HOST : NETNS_OTHER;
    flow->caller.pid = bpf_get_current_pid_tgid() >> 32;
    bpf_get_current_comm(flow->caller.comm, sizeof(flow->caller.comm));
}

/* In the host's namespace, loopback is the host's services. */
INLINE bool flow_owns_netns(const struct sandbox_config *sandbox, const struct flow *flow)
{
    return flow->netns == NETNS_SANDBOX ? sandbox->own_netns : flow->netns == NETNS_OTHER;
}

INLINE bool flow_is_to(const struct flow *flow, const struct query *query)
{
    return flow->port == query->port && addr_equal(&flow->addr, &query->addr);
}

INLINE bool flow_holds(const struct flow *flow, const struct query *query)
{
    return flow_is_to(flow, query) && (flow->state != FLOW_LOCAL || query->stays_local);
}

/* The ruleset under which the mark admitted this destination, or 0. */
INLINE __u64 flow_admitted_under(struct flow *flow, const struct query *query)
{
    bpf_spin_lock(&flow->lock);
    __u64 ruleset = flow_holds(flow, query) ? flow->ruleset : 0;

    bpf_spin_unlock(&flow->lock);
    return ruleset;
}

static __noinline void flow_admit(const struct sandbox_config *sandbox, struct flow *flow,
                                  const struct query *query, enum flow_state state)
{
    const struct name *name = name_find(grant_owner(sandbox, query->from_hosts), query->name_id);

    if (query->reason == REASON_LOCAL && !addr_is_loopback(&query->addr))
        state = FLOW_LOCAL;
    bpf_spin_lock(&flow->lock);
    bool moves = flow->ruleset && !flow_is_to(flow, query);

    flow->has_moved |= moves;
    if (state == FLOW_LOCAL || (flow->has_moved && flow->ruleset != sandbox->ruleset))
        flow->vouched = false;
    if (name) {
        flow->name = *name;
        flow->guard = query->guard;
    } else if (moves || !query->established) {
        flow->name.len = 0;
    }
    flow->addr = query->addr;
    flow->port = query->port;
    flow->is_tcp = query->protocol == PROTOCOL_TCP;
    flow->ruleset = sandbox->ruleset;
    flow->audited = query_is_audited(query);
    flow->state = state;
    bpf_spin_unlock(&flow->lock);
}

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

INLINE void query_set_peer(struct query *query, const struct bpf_sock *sk)
{
    if (sk->family == AF_INET6) {
        query->addr = addr_from_words(sk->dst_ip6);
        barrier(); /* the verifier wants each field read at its own constant offset */
    } else {
        query->addr = addr_from_v4(sk->dst_ip4);
    }
    query->port = BE16(sk->dst_port);
}

/* What a look-up finds, where it finds no sandbox's DNS socket and so returns no tag. */
enum {
    LISTENER_NONE,
    LISTENER_OTHER
};

/* The socket in this namespace that would take a new flow to an address and port. */
static __noinline __u32 listener_at(void *context, const struct addr *addr, __u32 port,
                                    __u32 protocol)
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
    struct bpf_sock *sk = protocol == PROTOCOL_TCP
                              ? bpf_sk_lookup_tcp(context, &tuple, size, BPF_F_CURRENT_NETNS, 0)
                              : bpf_sk_lookup_udp(context, &tuple, size, BPF_F_CURRENT_NETNS, 0);

    if (!sk)
        return LISTENER_NONE;
    __u32 tag = sk->priority;

    bpf_sk_release(sk);
    return (tag & DNS_TAG_MASK) == DNS_TAG ? tag : LISTENER_OTHER;
}

INLINE bool may_be_dns_socket(const struct query *query)
{
    return query->port >= DNS_PORT_MIN && addr_is_loopback(&query->addr);
}

/*
 * Sandboxes that share a namespace must not ask through each other's DNS sockets, nor reach
 * whatever took their own port while the daemon was away. Returns whether that settles it.
 */
INLINE bool judge_dns_socket(void *context, const struct sandbox_config *sandbox,
                             struct query *query)
{
    if (!may_be_dns_socket(query))
        return false;
    __u32 found = listener_at(context, &query->addr, query->port, query->protocol);

    if (found == LISTENER_OTHER || (found == LISTENER_NONE && query->port != sandbox->dns_port))
        return false;
    query->reason = found == LISTENER_NONE || found == dns_tag(sandbox->epoch) ? REASON_LOCAL
                                                                               : REASON_DNS_BYPASS;
    return true;
}

/* Judges a destination by the name in the mark if the mark `admitted` it, and else afresh. */
INLINE void judge_flow(void *context, const struct sandbox_config *sandbox, struct flow *flow,
                       struct query *query, bool admitted)
{
    if (judge_dns_socket(context, sandbox, query))
        return;
    if (admitted) {
        judge_again(sandbox, query, flow);
        if (flow_admitted_under(flow, query))
            return;
        /* Another thread moved the socket meanwhile, so that may have been another's name. */
        query->established = false;
        query->name_id = 0;
    }
    judge(sandbox, query);
}
