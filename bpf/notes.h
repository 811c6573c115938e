/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A redirected stream's SYN leaves a note of where it was going, and the broker takes no connection
 * without one. All sandboxes' notes are in one map, so no broker has that map. It asks a hook on
 * its own cgroup, which finds only the notes of that cgroup's sandbox.
 */
#pragma once

#include "bpf/redirect.h"

/* Too large for the stack. */
static const struct broker_note blank_note;

INLINE struct number_key note_key(__u32 epoch, __u32 number, __u32 way)
{
    return number_key((__u64)epoch << 32 | (way * NOTE_SLOTS + number % NOTE_SLOTS));
}

/* Returns NOTE_WAYS if that client has no note. */
GLOBAL __u32 find_note(__u32 epoch, __u32 number)
{
    __u32 way = 0;

    for (; way < NOTE_WAYS; way++) {
        struct number_key key = note_key(epoch, number, way);
        const struct broker_note *note = bpf_map_lookup_elem(&broker_notes, &key);

        if (note && note_number(&note->client, note->client_port) == number)
            break;
    }
    return way;
}

/* Whether its handshake may be under way, or its connection waits to be accepted. */
INLINE bool is_awaited(struct __sk_buff *skb, const struct broker_note *note, __u16 broker_port)
{
    struct addr loopback = addr_localhost(addr_is_v4(&note->client));
    struct bpf_sock_tuple tuple = {0};

    if (bpf_ktime_get_boot_ns() - note->at_ns < NS_PER_S)
        return true;
    __builtin_memcpy(tuple.ipv6.saddr, note->client.words, sizeof(note->client));
    __builtin_memcpy(tuple.ipv6.daddr, loopback.words, sizeof(loopback));
    tuple.ipv6.sport = BE16(note->client_port);
    tuple.ipv6.dport = BE16(broker_port);
    __u32 size = sizeof(tuple.ipv6);

    if (addr_is_v4(&note->client)) {
        tuple.ipv4.saddr = note->client.words[3];
        tuple.ipv4.daddr = loopback.words[3];
        tuple.ipv4.sport = BE16(note->client_port);
        tuple.ipv4.dport = BE16(broker_port);
        size = sizeof(tuple.ipv4);
    }
    struct bpf_sock *sk = bpf_skc_lookup_tcp(skb, &tuple, size, BPF_F_CURRENT_NETNS, 0);

    if (!sk)
        return false;
    bool is_there = sk->state != TCP_LISTEN;

    bpf_sk_release(sk);
    return is_there;
}

/* Returns NOTE_WAYS if each way has a note that is still needed. */
GLOBAL __u32 find_room(struct __sk_buff *skb, __u32 epoch, __u32 number, __u16 broker_port)
{
    __u32 way = 0;

    for (; way < NOTE_WAYS; way++) {
        struct number_key key = note_key(epoch, number, way);
        const struct broker_note *note = bpf_map_lookup_elem(&broker_notes, &key);

        if (!note || !is_awaited(skb, note, broker_port))
            break;
    }
    return way;
}

/* Returns whether the SYN may go. If it may not, TCP sends it again in a second. */
static __noinline bool leave_note(struct __sk_buff *skb, struct bpf_sock *sk,
                                  const struct sandbox_config *sandbox, const struct flow *flow,
                                  __u32 at)
{
    const struct redirect *redirect = redirect_of(sk, flow);
    struct addr client = addr_from_v4(0);
    __be16 port = 0;

    /* One that asked for the broker's port by itself gets no note, and the broker closes it. */
    if (!redirect || !redirect->destination_port)
        return redirect;
    bpf_skb_load_bytes(skb, at, &port, sizeof(port));
    if (at == IPV4_LEN)
        bpf_skb_load_bytes(skb, 12, &client.words[3], sizeof(__be32));
    else
        bpf_skb_load_bytes(skb, 8, &client, sizeof(client));
    __u32 number = note_number(&client, BE16(port)), way = find_note(sandbox->epoch, number);

    if (way >= NOTE_WAYS)
        way = find_room(skb, sandbox->epoch, number, broker_port_of(sandbox));
    struct number_key key = note_key(sandbox->epoch, number, way);
    struct broker_note *note = NULL;

    if (way >= NOTE_WAYS || bpf_map_update_elem(&broker_notes, &key, &blank_note, 0) ||
        !(note = bpf_map_lookup_elem(&broker_notes, &key)))
        return false;
    note->client = client;
    note->client_port = BE16(port);
    note->addr = redirect->destination;
    note->port = redirect->destination_port;
    note->at_ns = bpf_ktime_get_boot_ns();
    note->name = flow->name;
    return true;
}

/* For any other option, and where there is no note, the kernel's own answer stands. */
INLINE int on_note_wanted(struct bpf_sockopt *context)
{
    __u32 epoch = this_sandbox()->epoch, number = (__u32)context->optname;
    __u32 way = context->level == NOTE_LEVEL ? find_note(epoch, number) : NOTE_WAYS;
    struct number_key key = note_key(epoch, number, way);
    const struct broker_note *note =
        way < NOTE_WAYS ? bpf_map_lookup_elem(&broker_notes, &key) : NULL;
    struct broker_note *answer = context->optval;

    if (!note || (void *)(answer + 1) > context->optval_end)
        return PASS;
    *answer = *note;
    bpf_map_delete_elem(&broker_notes, &key);
    context->optlen = sizeof(*answer);
    bpf_set_retval(0);
    return PASS;
}
