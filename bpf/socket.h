/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The socket hooks: they refuse at once, with EPERM, and turn port 53 to the sandbox's resolver.
 * They see a destination before NAT, but not every way of sending; bpf/packet.h has the last word.
 */
#pragma once

#include "bpf/flow.h"

enum call {
    CALL_CONNECT,
    CALL_SENDMSG
};

INLINE struct addr user_addr(const struct bpf_sock_addr *context, bool v6)
{
    return v6 ? addr_from_words(context->user_ip6) : addr_from_v4(context->user_ip4);
}

INLINE void set_user_addr(struct bpf_sock_addr *context, bool v6, struct addr addr, __u16 port)
{
    volatile __be32 *words = context->user_ip6;

    if (v6) {
        words[0] = addr.words[0];
        words[1] = addr.words[1];
        words[2] = addr.words[2];
        words[3] = addr.words[3];
    } else {
        context->user_ip4 = addr.words[3];
    }
    context->user_port = BE16(port);
}

static __noinline long bind_to(struct bpf_sock_addr *context, const struct addr *addr)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_addr = addr->words[3]};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};

    if (context->family == AF_INET)
        return bpf_bind(context, (void *)&v4, sizeof(v4));
    __builtin_memcpy(v6.sin6_addr, addr->words, sizeof(v6.sin6_addr));
    return bpf_bind(context, (void *)&v6, sizeof(v6));
}

/*
 * Whether a refused destination may be one of the namespace's own addresses, which come and go.
 * Only such an address can be bound, and the kernel would choose it as the source anyway. A wrong
 * guess opens nothing: the packet hook then checks the device.
 */
INLINE bool may_be_own_address(struct bpf_sock_addr *context, const struct query *query,
                               bool is_tcp)
{
    long err = is_tcp ? bind_to(context, &query->addr) : -EINVAL;

    return err == 0 || (err == -EINVAL && listener_at(context, &query->addr, query->port,
                                                      query->protocol) != LISTENER_NONE);
}

INLINE bool may_stay_local(const struct sandbox_config *sandbox, const struct flow *flow,
                           const struct query *query)
{
    return flow_owns_netns(sandbox, flow) && query->reason != REASON_DENIED &&
           query->reason != REASON_METADATA && query->reason != REASON_DNS_BYPASS;
}

INLINE int connect_tcp(struct bpf_sock_addr *context, const struct sandbox_config *sandbox,
                       struct flow *flow, struct query *query)
{
    /* A socket can be disconnected and used again. */
    if (flow->is_tcp)
        bpf_sk_storage_delete(&openings, context->sk);
    flow->state = FLOW_NONE;
    flow->ruleset = 0;
    flow->name_shown = false;
    flow_note_caller(sandbox, flow, context);
    query->stays_local = flow_owns_netns(sandbox, flow) && addr_is_loopback(&query->addr);
    judge_flow(context, sandbox, flow, query, false);
    if (!reason_passes(query->reason) && may_stay_local(sandbox, flow, query) &&
        may_be_own_address(context, query, true)) {
        flow->state = FLOW_UNPROVEN;
        return PASS;
    }
    report(sandbox, query, flow);
    if (!query_passes(query))
        return REFUSE;
    flow_admit(sandbox, flow, query, query->checked ? FLOW_OPENING : FLOW_OPEN);
    return PASS;
}

INLINE bool is_left_to_packet_hook(struct bpf_sock_addr *context,
                                   const struct sandbox_config *sandbox, const struct flow *flow,
                                   const struct query *query, enum call call)
{
    /* libc connects UDP sockets just to rank addresses, so any event waits for a datagram. */
    if (call == CALL_CONNECT)
        return !reason_passes(query->reason) || query_is_audited(query);
    return !reason_passes(query->reason) && may_stay_local(sandbox, flow, query) &&
           may_be_own_address(context, query, false);
}

/*
 * The packet hook sees datagrams after NAT, and would refuse an allowed address that the host
 * translates. So it takes this hook's word while the socket is `vouched`. That ends for good once
 * the socket could have a datagram under way to somewhere that was not admitted here.
 */
INLINE int name_udp_peer(struct bpf_sock_addr *context, const struct sandbox_config *sandbox,
                         struct flow *flow, struct query *query, enum call call)
{
    bool is_dns = may_be_dns_socket(query);
    __u64 admitted = is_dns ? 0 : flow_admitted_under(flow, query);

    if (admitted && admitted == sandbox->ruleset)
        return PASS;
    bool has_other_peer = context->sk->state == TCP_ESTABLISHED && !admitted;

    if (has_other_peer)
        flow->has_moved = true;
    if (is_dns && query->port != sandbox->dns_port) /* a neighbour's socket may appear there */
        flow->vouched = false;
    if (!flow->caller.pid)
        flow_note_caller(sandbox, flow, context);
    query->stays_local = flow_owns_netns(sandbox, flow) && addr_is_loopback(&query->addr);
    judge_flow(context, sandbox, flow, query, admitted);
    if (is_left_to_packet_hook(context, sandbox, flow, query, call)) {
        flow->vouched = false;
        return PASS;
    }
    if (!admitted || !query_passes(query))
        report(sandbox, query, flow);
    if (!query_passes(query))
        return REFUSE;
    if (call == CALL_CONNECT || !has_other_peer) /* the mark stays with the peer */
        flow_admit(sandbox, flow, query, FLOW_OPEN);
    return PASS;
}

INLINE int on_destination(struct bpf_sock_addr *context, bool v6, enum call call)
{
    const struct sandbox_config *sandbox = this_sandbox();
    struct query query = {.addr = user_addr(context, v6), .port = BE16((__u16)context->user_port)};
    bool is_tcp = call == CALL_CONNECT && context->protocol == IPPROTO_TCP;

    /* Left to the packet hook: ping, and sendmsg() to the peer, which shows here as port 0. */
    if (!is_tcp && (context->protocol != IPPROTO_UDP || (call == CALL_SENDMSG && !query.port)))
        return PASS;
    struct flow *flow = flow_of(sandbox, context->sk);

    query.protocol = is_tcp ? PROTOCOL_TCP : PROTOCOL_UDP;
    if (!flow) {
        query.reason = REASON_NO_MEMORY;
        report(sandbox, &query, NULL);
        return REFUSE;
    }
    if (query.port == PORT_DNS && bpf_get_netns_cookie(context) == sandbox->netns_cookie) {
        flow->nameserver = query.addr;
        query.addr = addr_localhost(addr_is_v4(&query.addr));
        query.port = sandbox->dns_port;
        set_user_addr(context, v6, query.addr, query.port);
    } else if (addr_is_loopback(&query.addr) && !query.addr.words[3]) {
        /* The unspecified address means the socket's own, whichever that is bound to. */
        query.addr = addr_localhost(addr_is_v4(&query.addr));
        flow->vouched = false;
    }
    return is_tcp ? connect_tcp(context, sandbox, flow, &query)
                  : name_udp_peer(context, sandbox, flow, &query, call);
}

/* Clients drop a reply that does not come from the nameserver that they asked. */
INLINE int on_peer_shown(struct bpf_sock_addr *context, bool v6)
{
    const struct sandbox_config *sandbox = this_sandbox();
    struct addr peer = user_addr(context, v6);

    if (BE16((__u16)context->user_port) != sandbox->dns_port || !addr_is_loopback(&peer))
        return PASS;
    const struct flow *flow = bpf_sk_storage_get(&flows, context->sk, NULL, 0);

    if (flow && !addr_equal(&flow->nameserver, &(struct addr){0}))
        set_user_addr(context, v6, flow->nameserver, PORT_DNS);
    return PASS;
}

INLINE int on_socket(struct bpf_sock *sk)
{
    const struct sandbox_config *sandbox = this_sandbox();
    __u32 protocol = sk->protocol;

    if (sk->type == SOCK_STREAM && protocol == IPPROTO_TCP)
        return PASS;
    struct flow *flow = flow_of(sandbox, sk);

    if (flow) {
        flow_note_caller(sandbox, flow, sk);
        flow->vouched = protocol == IPPROTO_UDP;
    }
    if (is_datagram_socket(sk))
        return PASS;
    /* Programs try MPTCP first and fall back to TCP, which is no news. */
    if (protocol != IPPROTO_MPTCP)
        report(sandbox, &(struct query){.reason = REASON_SOCKET_TYPE}, flow);
    bpf_set_retval(-EPROTONOSUPPORT);
    return REFUSE;
}
