/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Marks that releases up to 0.2.0 wrote, which last as long as their sockets. Those releases kept
 * other things in fields that such a socket had no use for.
 */
#pragma once

#include "bpf/flow.h"

/* Whether its `count` may hold an address. A flow to the resolver or the broker is not counted. */
INLINE bool old_mark_may_be_redirected(const struct sandbox_config *sandbox,
                                       const struct flow *flow)
{
    return is_service_port(sandbox, flow->port) && addr_is_loopback(&flow->addr);
}

/* For a socket that talks to the resolver or the broker. Today's marks then give no redirect. */
INLINE void old_mark_read_redirect(const struct flow *flow, struct redirect *redirect)
{
    redirect->nameserver = redirect->destination = *(const struct addr *)&flow->count;
    redirect->destination_port = flow->is_tcp ? flow->first_seq : 0;
}

/* For a datagram socket: 0.1.0 set this beside UDP_ONE_PEER, and meant UDP_MANY_PEERS. */
INLINE bool old_mark_had_many_peers(const struct flow *flow)
{
    return flow->charged_for;
}

/* The row of a datagram socket's last datagram. Today's marks give 0. */
INLINE __u32 old_mark_last_row(const struct flow *flow)
{
    return flow->first_seq;
}
