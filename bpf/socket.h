/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The socket hooks: they refuse at once, with EPERM, and redirect port 53 to the resolver.
 * They see a destination before NAT, but not every way of sending; bpf/packet.h has the last word.
 */
#pragma once

#include "bpf/inner.h"
#include "bpf/tcp.h"
#include "bpf/udp.h"

static const struct addr no_addr;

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

INLINE int on_destination(struct bpf_sock_addr *context, bool v6, enum call call)
{
    const struct sandbox_config *sandbox = this_sandbox();
    struct judgement judgement = {
        .attempt = {.addr = user_addr(context, v6), .port = BE16((__u16)context->user_port)}};
    struct attempt *attempt = &judgement.attempt;
    bool is_tcp = call == CALL_CONNECT && context->protocol == IPPROTO_TCP;

    /* Left to the packet hook: ping, and sendmsg() to the peer, which shows here as port 0. */
    if (!is_tcp && (context->protocol != IPPROTO_UDP || (call == CALL_SENDMSG && !attempt->port)))
        return PASS;
    if (may_be_inner(sandbox, context) && is_inner(sandbox, socket_of(context)))
        return PASS;
    struct flow *flow = flow_of(sandbox, context->sk);

    attempt->protocol = is_tcp ? PROTOCOL_TCP : PROTOCOL_UDP;
    if (flow && is_tcp)
        tcp_start_over(context, flow);
    bool is_dns =
        attempt->port == PORT_DNS && bpf_get_netns_cookie(context) == sandbox->netns_cookie;
    /* One that names the resolver's own socket is shown no other nameserver. */
    bool is_direct_dns = attempt->port == sandbox->dns_port && addr_is_loopback(&attempt->addr);

    if (!flow || ((is_dns || is_direct_dns) &&
                  !keep_nameserver(context, is_dns ? &attempt->addr : &no_addr))) {
        judgement.verdict.reason = REASON_NO_MEMORY;
        report(sandbox, &judgement, NULL);
        return REFUSE;
    }
    if (is_dns) {
        attempt->addr = addr_localhost(addr_is_v4(&attempt->addr));
        attempt->port = sandbox->dns_port;
        set_user_addr(context, v6, attempt->addr, attempt->port);
    } else if (addr_is_loopback(&attempt->addr) && !attempt->addr.words[3]) {
        /* The unspecified address means the socket's own, whichever that is bound to. */
        attempt->addr = addr_localhost(addr_is_v4(&attempt->addr));
        if (!is_tcp)
            udp_advance(sandbox, flow, UDP_UNJUDGED, NULL);
    }
    if (!is_tcp)
        return udp_on_peer(context, sandbox, flow, &judgement, call);
    if (tcp_on_connect(context, sandbox, flow, &judgement) != PASS)
        return REFUSE;
    if (judgement.verdict.action == ACTION_BROKER)
        set_user_addr(context, v6, flow->addr, flow->port);
    return PASS;
}

/* Clients drop a reply that does not come from the nameserver that they asked, and may log
 * or check the peer of a stream. */
INLINE int on_peer_shown(struct bpf_sock_addr *context, bool v6)
{
    const struct sandbox_config *sandbox = this_sandbox();
    struct addr peer = user_addr(context, v6);
    __u16 port = BE16((__u16)context->user_port);

    if (!is_service_port(sandbox, port) || !addr_is_loopback(&peer))
        return PASS;
    const struct flow *flow = bpf_sk_storage_get(&flows, context->sk, NULL, 0);
    const struct redirect *redirect = flow ? redirect_of(context->sk, flow) : NULL;

    if (!redirect)
        return PASS;
    if (is_to_broker(sandbox, flow) && redirect->destination_port)
        set_user_addr(context, v6, redirect->destination, redirect->destination_port);
    else if (port == sandbox->dns_port && !addr_equal(&redirect->nameserver, &(struct addr){0}))
        set_user_addr(context, v6, redirect->nameserver, PORT_DNS);
    return PASS;
}

/*
 * Only where the namespace is shared. A socket that joins another's port, by SO_REUSEPORT or
 * SO_REUSEADDR, could be found by a look-up and then leave the packet to that other one.
 */
INLINE int on_bind(struct bpf_sock_addr *context, bool v6)
{
    struct flow *flow = bpf_sk_storage_get(&flows, context->sk, NULL, 0);
    __u32 protocol = context->protocol == IPPROTO_TCP ? PROTOCOL_TCP : PROTOCOL_UDP;
    __u32 port = BE16((__u16)context->user_port), epoch = this_sandbox()->epoch;
    struct addr addr = user_addr(context, v6);

    if (!flow || !port)
        return PASS;
    if (place_of_listener(listener_at(context, &addr, port, protocol, epoch)) == PLACE_OUTSIDE)
        flow->is_reachable = false;
    if (!addr_equal(&addr, &(struct addr){0}))
        return PASS;
    addr = addr_from_v4(0); /* [::] takes IPv4 too */
    if (place_of_listener(listener_at(context, &addr, port, protocol, epoch)) == PLACE_OUTSIDE)
        flow->is_reachable = false;
    return PASS;
}

/* No hook sees a listener answer with a SYN cookie, so its children could inherit no state. */
INLINE void on_listen(struct bpf_sock_ops *event)
{
    const struct sandbox_config *sandbox = this_sandbox();
    struct bpf_sock *sk = event->sk;

    if (!sk || (may_be_inner(sandbox, event) && is_inner(sandbox, subject_of(event))))
        return;
    struct flow *flow = flow_of(sandbox, sk);

    if (flow)
        tcp_advance(flow, TCP_ACCEPTS);
}

INLINE int on_socket(struct bpf_sock *sk)
{
    const struct sandbox_config *sandbox = this_sandbox();
    __u32 protocol = sk->protocol;
    bool is_tcp = sk->type == SOCK_STREAM && protocol == IPPROTO_TCP;

    if ((is_tcp && sandbox->own_netns) ||
        (may_be_inner(sandbox, sk) && is_inner(sandbox, (const struct sock *)sk)))
        return PASS;
    struct flow *flow = flow_of(sandbox, sk);

    if (flow)
        flow->is_reachable = !sandbox->own_netns;
    if (is_tcp)
        return PASS;
    if (flow)
        flow_note_caller(sandbox, flow, sk);
    if (flow && protocol == IPPROTO_UDP)
        udp_advance(sandbox, flow, UDP_CREATED, NULL);
    if (is_datagram_socket(sk))
        return PASS;
    /* Programs try MPTCP first and fall back to TCP, which is no news. */
    if (protocol != IPPROTO_MPTCP)
        report(sandbox, &(struct judgement){.verdict.reason = REASON_SOCKET_TYPE}, flow);
    bpf_set_retval(-EPROTONOSUPPORT);
    return REFUSE;
}
