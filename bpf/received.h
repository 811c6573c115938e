/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Counts what a stream receives from TCP's own numbers, so that arriving packets pass no hook.
 *
 * The mark says up to which number its row has been told. The rest is added when the stream
 * acknowledges it, which takes at most 200 ms; when the connection ends, since one that is reset
 * acknowledges nothing; and when the daemon asks. Only the last needs a daemon.
 */
#pragma once

#include "bpf/internals.h"
#include "bpf/old_marks.h"
#include "bpf/rows.h"

/* The peer's FIN takes a sequence number, but is no byte. Once it is there, the rest is final. */
INLINE bool has_fin(const struct tcp_sock *tcp)
{
    bool has = tcp->inet_conn.icsk_inet.sk.__sk_common.skc_flags & 1 << SOCK_DONE;

    barrier();
    return has;
}

/* Whoever comes first with a number counts it, since the daemon does not hold the socket's lock. */
static __noinline void count_received(const struct sandbox_config *sandbox, struct flow *flow,
                                      struct bpf_sock *sk)
{
    if (!flow || !flow->count.is_counted || flow->epoch != sandbox->epoch ||
        old_mark_may_be_redirected(sandbox, flow))
        return;
    const struct tcp_sock *tcp = bpf_skc_to_tcp_sock(sk);
    struct flow_count *count = &flow->count;

    if (!tcp || sk->state == TCP_SYN_SENT) /* the peer has given no number yet */
        return;
    bool has_ended = has_fin(tcp);
    __u32 seq = tcp->rcv_nxt - has_ended;
    __u64 all = tcp->bytes_received;

    if (count->receiving == RECEIVING_ENDED ||
        (count->receiving != RECEIVING_UNKNOWN && seq == count->received_seq && !has_ended))
        return;
    bpf_spin_lock(&flow->lock);
    __s64 more = count->receiving == RECEIVING_UNKNOWN ? (__s64)(all - (has_ended && all))
                                                       : (__s32)(seq - count->received_seq);
    /* The daemon may have come between a FIN's number and its flag, and counted a byte. */
    bool is_news = count->receiving != RECEIVING_ENDED &&
                   more >= -(has_ended && count->receiving == RECEIVING_ON);

    if (is_news) {
        count->received_seq = seq;
        count->receiving = has_ended ? RECEIVING_ENDED : RECEIVING_ON;
    }
    bpf_spin_unlock(&flow->lock);
    if (is_news && more)
        row_add(sandbox, count->row, 0, 0, more);
}

/* For a connection that is older than the attach: what it has had so far is left out. */
INLINE void skip_received(struct flow *flow, struct bpf_sock *sk)
{
    const struct tcp_sock *tcp = bpf_skc_to_tcp_sock(sk);

    if (!tcp)
        return;
    flow->count.received_seq = tcp->rcv_nxt;
    flow->count.receiving = has_fin(tcp) ? RECEIVING_ENDED : RECEIVING_ON;
}

/*
 * TCP tells of a connection's end only if it is asked at the start. Other programs' flags stay.
 *
 * A stream that goes out takes its first number here, before the data of a Fast Open reply. Later
 * TCP's total would not do: it counts each FIN as a byte, but not one that came with the SYN.
 */
INLINE void on_tcp_event(struct bpf_sock_ops *event)
{
    bool is_accepted = event->op == BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB;
    bool ends = event->op == BPF_SOCK_OPS_STATE_CB && event->args[1] == TCP_CLOSE;

    if (is_accepted || event->op == BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB)
        bpf_sock_ops_cb_flags_set(event, (int)event->cb_flags | BPF_SOCK_OPS_STATE_CB_FLAG);
    else if (!ends)
        return;
    const struct sandbox_config *sandbox = this_sandbox();
    struct bpf_sock *sk = event->sk;

    if (!sk)
        return;
    if (!is_accepted) {
        count_received(sandbox, bpf_sk_storage_get(&flows, sk, NULL, 0), sk);
        return;
    }
    struct flow *flow = flow_of(sandbox, sk);

    /* By a SYN cookie from a listener that is older than the attach, it would seem so too. */
    if (flow && flow->state == FLOW_NONE)
        flow->count.receiving = RECEIVING_ON;
}

/* The daemon runs this for one stream, from within that stream's network namespace. */
INLINE void on_count_wanted(struct __sk_buff *skb)
{
    struct count_request request;
    struct bpf_sock_tuple *tuple = (void *)request.tuple;

    if (bpf_skb_load_bytes(skb, 0, &request, sizeof(request)))
        return;
    struct bpf_sock *sk =
        bpf_sk_lookup_tcp(skb, tuple, request.is_v4 ? sizeof(tuple->ipv4) : sizeof(tuple->ipv6),
                          BPF_F_CURRENT_NETNS, 0);

    if (!sk)
        return;
    count_received(&request.sandbox, bpf_sk_storage_get(&flows, sk, NULL, 0), sk);
    bpf_sk_release(sk);
}
