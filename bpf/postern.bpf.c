// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The hooks. They are loaded once, and attached to each sandbox's cgroup. */
#include "bpf/devices.h"
#include "bpf/hold.h"
#include "bpf/packet.h"
#include "bpf/socket.h"

char postern_license[] SEC("license") = "Dual MIT/GPL";

/* The loader knows its programs on a cgroup by the "postern_" in their names. */
#define ADDRESS_HOOK(name, action)                                                                 \
    SEC("cgroup/" #name) int postern_##name(struct bpf_sock_addr *context)                         \
    {                                                                                              \
        return action;                                                                             \
    }

ADDRESS_HOOK(connect4, on_destination(context, false, CALL_CONNECT))
ADDRESS_HOOK(connect6, on_destination(context, true, CALL_CONNECT))
ADDRESS_HOOK(sendmsg4, on_destination(context, false, CALL_SENDMSG))
ADDRESS_HOOK(sendmsg6, on_destination(context, true, CALL_SENDMSG))
ADDRESS_HOOK(bind4, on_bind(context, false))
ADDRESS_HOOK(bind6, on_bind(context, true))
ADDRESS_HOOK(recvmsg4, on_peer_shown(context, false))
ADDRESS_HOOK(recvmsg6, on_peer_shown(context, true))
ADDRESS_HOOK(getpeername4, on_peer_shown(context, false))
ADDRESS_HOOK(getpeername6, on_peer_shown(context, true))

SEC("cgroup/sock_create") int postern_socket(struct bpf_sock *sk)
{
    return on_socket(sk);
}

SEC("cgroup_skb/egress") int postern_egress(struct __sk_buff *skb)
{
    int verdict = on_packet(skb);

    barrier_var(verdict); /* or the compiler returns a bool from a map, which has no known bound */
    return verdict == PASS;
}

SEC("sockops") int postern_tcp(struct bpf_sock_ops *event)
{
    if (event->op == BPF_SOCK_OPS_TCP_LISTEN_CB)
        on_listen(event);
    else
        on_tcp_event(event);
    return PASS;
}

SEC("cgroup/dev") int postern_device(struct bpf_cgroup_dev_ctx *context)
{
    return on_device(context);
}

/* This one goes only on a broker's cgroup. */
SEC("cgroup/getsockopt") int posternx_note(struct bpf_sockopt *context)
{
    return on_note_wanted(context);
}

/* This one is attached to nothing. The daemon runs it. */
SEC("tc") int posternx_count(struct __sk_buff *skb)
{
    on_count_wanted(skb);
    return 0;
}

/* These three go on network devices, and on the cgroup above an attached container. That may be
 * a sandbox's too, so they have other names. */

SEC("tc") int posternx_leave(struct __sk_buff *skb)
{
    return on_frame_leaving(skb);
}

SEC("tc") int posternx_arrive(struct __sk_buff *skb)
{
    return on_frame_arriving(skb);
}

SEC("cgroup_skb/egress") int posternx_hold(struct __sk_buff *skb)
{
    return on_packet_below(skb);
}
