/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The name check, for a sender that can change its bytes after they were read.
 *
 * With sendfile(), splice() or MSG_ZEROCOPY, a packet only points to the sender's pages. The sender
 * could show an allowed name, lose that packet on purpose, and write another name before TCP sends
 * it again. On 80 and 443 such an opening is refused. Other protocols start so in good faith, as an
 * upload by FTP does. There the opening is copied, and until the peer has acknowledged all of it,
 * what is sent again must equal the copy.
 */
#pragma once

#include "bpf/check.h"
#include "bpf/internals.h"

struct comparison {
    struct __sk_buff *skb;
    struct opening_copy *copy;
    __u32 origin; /* where the stream's first byte would lie in the packet */
    __u32 start;  /* in the stream */
};

/*
 * Copies a byte that is new, and compares one that is not. One that found no room cannot be sent
 * again, unless the stream is of another protocol by then, such as a file with a long first line.
 */
static long compare_step(__u32 index, struct comparison *with)
{
    struct opening_copy *copy = with->copy;
    __u32 offset = with->start + index, at = offset - copy->start;
    __u8 byte = 0;

    if (offset < copy->start)
        return 0;
    if (at >= COPY_BYTES) {
        copy->differs |= offset < copy->end && copy->may_show_name;
        return 1;
    }
    __u8 *kept = &copy->bytes[at % COPY_BYTES];

    copy->differs |= bpf_skb_load_bytes(with->skb, with->origin + offset, &byte, 1) ||
                     (offset < copy->end && *kept != byte);
    *kept = byte;
    return 0;
}

/* Goes through the segment's part of the opening, which so far reaches to `end` in the stream. */
static __noinline void compare(struct __sk_buff *skb, const struct flow *flow,
                               const struct segment *segment, struct opening_copy *copy, __u32 end)
{
    __u32 start = segment->seq - flow->first_seq, count = segment->data_len;
    struct comparison with = {skb, copy, segment->data_at - start, start};

    if (start >= end)
        return;
    bpf_loop(count < end - start ? count : end - start, compare_step, &with, 0);
    copy->end = end;
}

INLINE bool is_acknowledged(struct bpf_sock *sk, const struct flow *flow, __u32 end)
{
    const struct bpf_tcp_sock *tcp = bpf_tcp_sock(sk);

    return tcp && (__s32)(tcp->snd_una - flow->first_seq - end) >= 0;
}

INLINE void forget_opening(struct bpf_sock *sk)
{
    bpf_sk_storage_delete(&openings, sk);
    bpf_sk_storage_delete(&opening_copies, sk);
}

/* The whole name check of one segment. */
INLINE enum check check_opening(struct __sk_buff *skb, struct bpf_sock *sk,
                                const struct sandbox_config *sandbox, struct flow *flow,
                                const struct segment *segment, struct judgement *judgement)
{
    struct opening_copy *copy = bpf_sk_storage_get(&opening_copies, sk, NULL, 0);

    if (!copy && segment->data_len > 0 && has_shared_pages(skb)) {
        /* Audit mode records the refusal, and goes on to learn the name. */
        if (is_checked_strictly(flow) &&
            judge_opening(sandbox, flow, judgement, OPENING_MORE, true) == CHECK_FAILED)
            return CHECK_FAILED;
        copy = bpf_sk_storage_get(&opening_copies, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
        if (!copy)
            return CHECK_HOLDS;
        copy->start = copy->end = segment->seq - flow->first_seq;
    }
    if (!copy)
        return check_segment(skb, sandbox, flow, segment, judgement);
    compare(skb, flow, segment, copy, copy->end);
    if (copy->differs)
        return judge_opening(sandbox, flow, judgement, OPENING_MORE, true);
    enum check check =
        copy->is_judged ? CHECK_PASSED : check_segment(skb, sandbox, flow, segment, judgement);
    const struct opening *opening = bpf_sk_storage_get(&openings, sk, NULL, 0);

    if (opening && opening->offset > copy->end) {
        compare(skb, flow, segment, copy, opening->offset);
        copy->may_show_name = opening_is_of_web(opening);
    }
    if (check != CHECK_PASSED)
        return check;
    copy->is_judged = true;
    return is_acknowledged(sk, flow, copy->end) ? CHECK_PASSED : CHECK_GOES_ON;
}
