/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The way to the broker, and from it.
 *
 * The connect hook turns a stream to the broker's listener, and its SYN leaves a note of where it
 * was going. The broker takes no connection without one. It is in a cgroup of its own, under these
 * same programs and the sandbox's rules, so it can reach nothing that the sandbox could not.
 */
#pragma once

#include "bpf/flow.h"

/* Too large for the stack. */
static const struct turn blank_turn;

INLINE bool is_to_broker(const struct sandbox_config *sandbox, const struct flow *flow)
{
    return sandbox->broker_slot && flow->port == broker_port_of(sandbox) &&
           addr_is_loopback(&flow->addr) && flow->state == FLOW_OPEN && flow->asked_port;
}

/* Whatever else has taken the port must not get the stream. */
static __noinline bool broker_listens(void *context, const struct sandbox_config *sandbox,
                                      bool is_v4)
{
    struct addr loopback = addr_localhost(is_v4);

    return listener_at(context, &loopback, broker_port_of(sandbox), PROTOCOL_TCP, 0) ==
           dns_tag(sandbox->epoch);
}

/* For a mark that has just admitted its destination. It keeps the name. */
INLINE void flow_turn(const struct sandbox_config *sandbox, struct flow *flow)
{
    flow->nameserver = flow->addr;
    flow->asked_port = flow->port;
    flow->addr = addr_localhost(addr_is_v4(&flow->addr));
    flow->port = broker_port_of(sandbox);
}

/* Returns whether the SYN may go. If it may not, TCP sends it again in a second. */
static __noinline bool leave_note(struct __sk_buff *skb, const struct sandbox_config *sandbox,
                                  const struct flow *flow, __u32 at)
{
    __u64 now = bpf_ktime_get_boot_ns();
    __be16 port = 0;

    bpf_skb_load_bytes(skb, at, &port, sizeof(port));
    struct number_key key = turn_key(sandbox->epoch, BE16(port));
    struct turn *turn = bpf_map_lookup_elem(&turns, &key);

    if (turn && turn->client_port != BE16(port) && now - turn->at_ns < NS_PER_S)
        return false;
    if (bpf_map_update_elem(&turns, &key, &blank_turn, 0) ||
        !(turn = bpf_map_lookup_elem(&turns, &key)))
        return false;
    turn->client = addr_from_v4(0);
    if (at == IPV4_LEN)
        bpf_skb_load_bytes(skb, 12, &turn->client.words[3], sizeof(__be32));
    else
        bpf_skb_load_bytes(skb, 8, &turn->client, sizeof(turn->client));
    turn->client_port = BE16(port);
    turn->addr = flow->nameserver;
    turn->port = flow->asked_port;
    turn->at_ns = now;
    turn->name = flow->name;
    return true;
}

INLINE const struct purpose *purpose_of(const struct sandbox_config *sandbox, void *sk)
{
    return is_broker(sandbox) ? bpf_sk_storage_get(&purposes, sk, NULL, 0) : NULL;
}

GLOBAL int is_named(__u64 owner, __u32 id, const struct name *wanted)
{
    const struct name *name = name_find(owner, id, 0);
    __u64 differences = 0;

    if (!name || !wanted)
        return false;
#pragma nounroll
    for (__u32 i = 0; i < sizeof(*name) / 8; i++)
        differences |= ((const __u64 *)name)[i] ^ ((const __u64 *)wanted)[i];
    return differences == 0;
}

#define SLOT_FOUND (ADDRESS_SLOTS + 1)

/* Returns SLOT_FOUND, or the number of the slot to search next. */
GLOBAL __u32 search_slot(__u64 owner, __u32 number, const struct addr *addr,
                         const struct name *name)
{
    if (!addr)
        return ADDRESS_SLOTS;
    union slot slot = {.whole = slot_read(owner, number, addr, 0)};
    bool is_it = is_named(owner, slot.name_id, name);

    if (slot_read(owner, number, addr, 0) != slot.whole)
        return number;
    return is_it ? SLOT_FOUND : slot_after(slot, number);
}

GLOBAL int grant_has_name(__u64 owner, const struct addr *addr, const struct name *name)
{
    __u32 number = 0;

#pragma nounroll
    for (__u32 step = 0; step < SLOT_STEPS_MAX && number < ADDRESS_SLOTS; step++)
        number = search_slot(owner, number, addr, name);
    return number == SLOT_FOUND;
}

/* Or any plain name could be shown to a brokered host, which may well ignore the name. */
INLINE bool is_granted(const struct sandbox_config *sandbox, const struct addr *addr,
                       const struct name *name)
{
    return grant_has_name(sandbox->id, addr, name) || grant_has_name(sandbox->ruleset, addr, name);
}
