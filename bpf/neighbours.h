/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A flow that goes straight to an address, when a name that needs the broker turns out to be
 * there too. A browser looks that name up, and then sends its requests over the connection that it
 * already has. So the flow ends before its next byte, and the client's next stream goes to
 * the broker.
 */
#pragma once

#include "bpf/tcp.h"
#include "bpf/udp.h"

/* Leaves out the name numbered `latest`. */
GLOBAL __u32 sum_of_page(const struct grant *grant, __u32 latest)
{
    __u16 sum = 0;

#pragma nounroll
    for (__u32 slot = 0; grant && slot < GRANT_SLOTS && grant->slots[slot].name_id; slot++)
        sum += grant->slots[slot].name_id == latest ? 0 : grant->slots[slot].name_id;
    return sum;
}

/*
 * It changes when a name is first answered with the address. The latest name counts once, though it
 * may be in two slots. A page that changes under it only has the flow judged once more.
 */
GLOBAL __u32 sum_of_names(__u64 owner, const struct addr *addr)
{
    const struct grant *grant = addr ? grant_find(owner, 0, addr) : NULL;
    __u32 latest = grant ? grant->slots[0].name_id : 0;
    __u16 sum = latest;

#pragma nounroll
    for (__u32 next = 1; grant && next <= GRANT_PAGES; next++) {
        sum += sum_of_page(grant, latest);
        grant = grant->slots[GRANT_SLOTS - 1].name_id ? grant_find(owner, next, addr) : NULL;
    }
    return sum;
}

/* Only data that may be HTTP counts, so that a download or an SSH session goes on. */
INLINE bool may_carry_request(struct __sk_buff *skb, const struct flow *flow, __u32 at)
{
    struct segment segment;

    if (!flow->is_tcp)
        return flow->trust == UDP_ONE_PEER;
    return (flow->name_role != NAME_ADMITTED || port_is_web(flow->port)) &&
           read_segment(skb, at, &segment) && segment.data_len > 0;
}

INLINE bool may_get_neighbours(const struct sandbox_config *sandbox)
{
    return (sandbox->flags & (CONFIG_BROKERS_NAMES | CONFIG_BROKER)) == CONFIG_BROKERS_NAMES;
}

static __noinline bool has_new_neighbours(struct __sk_buff *skb,
                                          const struct sandbox_config *sandbox, struct flow *flow,
                                          __u32 at)
{
    if (flow->state != FLOW_OPEN || !may_carry_request(skb, flow, at))
        return false;
    __u16 now = sum_of_names(sandbox->id, &flow->addr);
    bool differs = flow->count.names_seen != now;

    flow->count.names_seen = now;
    return differs;
}

/* Returns false, and refuses the flow from here on, if it now needs the broker. */
INLINE bool stays_direct(const struct sandbox_config *sandbox, struct flow *flow,
                         struct judgement *judgement)
{
    *judgement =
        (struct judgement){.attempt = {.addr = flow->addr,
                                       .port = flow->port,
                                       .protocol = flow->is_tcp ? PROTOCOL_TCP : PROTOCOL_UDP,
                                       .established = true}};
    judge(sandbox, judgement, flow);
    if (passes(judgement) || !(judgement->evidence.by_address & FOUND_BY_A_NAME))
        return true;
    report(sandbox, judgement, flow);
    if (flow->is_tcp) {
        tcp_advance(flow, TCP_REFUSED);
        ask_for_abort(sandbox);
    } else {
        udp_advance(sandbox, flow, UDP_UNJUDGED, NULL);
        flow->ruleset = 0;
    }
    return false;
}
