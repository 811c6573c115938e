/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Counts what a stream receives from TCP's own numbers, so that arriving packets pass no hook.
 *
 * The mark says up to which number its row has been told. The rest is added when the stream
 * acknowledges it, which takes at most 200 ms; when the socket is closed or used again, since one
 * that was reset acknowledges nothing; and when the daemon asks. Only the last needs a daemon.
 */
#pragma once

#include "bpf/internals.h"
#include "bpf/old_marks.h"
#include "bpf/rows.h"

/* How far TCP has got. The peer's FIN takes a number too, which is left out here. */
struct arrival {
    __u64 bytes; /* since the handshake; read only while the mark has no `received_seq` */
    __u32 seq;
    bool has_fin;
};

/* The hook for closing can only probe, which is slower. */
#define TCP_FIELD(field) (must_probe ? BPF_CORE_READ(tcp, field) : tcp->field)

/* Returns false if there is nothing new. The socket need not be locked. */
INLINE bool read_arrival(const struct flow_count *count, const struct tcp_sock *tcp,
                         bool must_probe, struct arrival *arrival)
{
    bool has_fin = TCP_FIELD(inet_conn.icsk_inet.sk.__sk_common.skc_flags) & 1 << SOCK_DONE;

    barrier(); /* once that flag is set, the numbers are final */
    *arrival = (struct arrival){.seq = TCP_FIELD(rcv_nxt) - has_fin, .has_fin = has_fin};
    /* Until the peer has answered, both numbers are zero. */
    if (count->receiving == RECEIVING_ENDED || (arrival->seq == count->received_seq && !has_fin))
        return false;
    if (count->receiving == RECEIVING_UNKNOWN)
        arrival->bytes = TCP_FIELD(bytes_received) - has_fin;
    return true;
}

/* Whoever comes first with a number counts it, since not all callers hold the socket's lock. */
static __noinline void count_arrival(const struct sandbox_config *sandbox, struct flow *flow,
                                     const struct arrival *arrival)
{
    struct flow_count *count = &flow->count;

    bpf_spin_lock(&flow->lock);
    __s64 more = count->receiving == RECEIVING_UNKNOWN
                     ? (__s64)arrival->bytes
                     : (__s32)(arrival->seq - count->received_seq);
    /* One of those may have come between a FIN's number and its flag, and counted a byte. */
    bool is_news = count->receiving != RECEIVING_ENDED && more >= -arrival->has_fin;

    if (is_news) {
        count->received_seq = arrival->seq;
        count->receiving = arrival->has_fin ? RECEIVING_ENDED : RECEIVING_ON;
    }
    bpf_spin_unlock(&flow->lock);
    if (is_news && more)
        row_add(sandbox, count->row, 0, 0, more);
}

INLINE bool is_counted_stream(const struct sandbox_config *sandbox, const struct flow *flow)
{
    return flow && flow->count.is_counted && flow->epoch == sandbox->epoch &&
           !old_mark_may_be_redirected(sandbox, flow);
}

static __noinline void count_received(const struct sandbox_config *sandbox, struct flow *flow,
                                      struct bpf_sock *sk)
{
    const struct tcp_sock *tcp = is_counted_stream(sandbox, flow) ? bpf_skc_to_tcp_sock(sk) : NULL;
    struct arrival arrival;

    if (tcp && read_arrival(&flow->count, tcp, false, &arrival))
        count_arrival(sandbox, flow, &arrival);
}

/* For a connection that is older than the attach: what it has had so far is left out. */
INLINE void skip_received(struct flow *flow, struct bpf_sock *sk)
{
    const struct tcp_sock *tcp = bpf_skc_to_tcp_sock(sk);
    struct arrival arrival;

    if (tcp && read_arrival(&flow->count, tcp, false, &arrival)) {
        flow->count.received_seq = arrival.seq;
        flow->count.receiving = RECEIVING_ON;
    }
}

INLINE void on_release(struct bpf_sock *sk)
{
    if (sk->protocol != IPPROTO_TCP)
        return;
    const struct sandbox_config *sandbox = this_sandbox();
    struct flow *flow = bpf_sk_storage_get(&flows, sk, NULL, 0);
    struct arrival arrival;

    if (is_counted_stream(sandbox, flow) &&
        read_arrival(&flow->count, (const struct tcp_sock *)sk, true, &arrival))
        count_arrival(sandbox, flow, &arrival);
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
