/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Redirects: the way to the resolver and to the broker, and from the broker on.
 *
 * The connect hook redirects a stream to the broker's listener, and bpf/notes.h tells the broker
 * where it was going. The broker is in a cgroup of its own, under these same programs and the
 * sandbox's rules, so it can reach nothing that the sandbox could not.
 */
#pragma once

#include "bpf/old_marks.h"

INLINE struct redirect *redirect_make(void *sk)
{
    return bpf_sk_storage_get(&redirects, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
}

/* For a socket whose peer is the resolver or the broker. NULL only if memory is short. */
INLINE const struct redirect *redirect_of(void *sk, const struct flow *flow)
{
    struct redirect *redirect = bpf_sk_storage_get(&redirects, sk, NULL, 0);

    if (!redirect && (redirect = redirect_make(sk)))
        old_mark_read_redirect(flow, redirect);
    return redirect;
}

/* These two return false if memory is short. */
static __noinline bool keep_nameserver(struct bpf_sock_addr *context, const struct addr *addr)
{
    struct redirect *redirect = redirect_make(context->sk);

    if (redirect)
        redirect->nameserver = *addr;
    return redirect;
}

static __noinline bool keep_destination(struct bpf_sock_addr *context,
                                        const struct attempt *attempt)
{
    struct redirect *redirect = redirect_make(context->sk);

    if (!redirect)
        return false;
    redirect->destination = attempt->addr;
    redirect->destination_port = attempt->port;
    return true;
}

INLINE bool is_to_broker(const struct sandbox_config *sandbox, const struct flow *flow)
{
    return sandbox->broker_slot && flow->port == broker_port_of(sandbox) &&
           addr_is_loopback(&flow->addr) && flow->state == FLOW_OPEN;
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
INLINE void redirect_to_broker(const struct sandbox_config *sandbox, struct flow *flow)
{
    flow->addr = addr_localhost(addr_is_v4(&flow->addr));
    flow->port = broker_port_of(sandbox);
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
