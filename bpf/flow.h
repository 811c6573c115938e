/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A socket's mark, and what TCP and UDP do alike with it. */
#pragma once

#include "bpf/inspect.h"
#include "bpf/report.h"

#define CGROUP_LEVELS 32 /* so deep may a sandbox be, and still be found from a cgroup below it */

enum {
    REFUSE,
    PASS
};

/* The socket's mark, made if need be. A mark from an earlier attach starts afresh. */
INLINE struct flow *flow_of(const struct sandbox_config *sandbox, void *sk)
{
    struct flow *flow = bpf_sk_storage_get(&flows, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

    if (flow && flow->epoch != sandbox->epoch) {
        flow->state = FLOW_NONE;
        flow->trust = UDP_EACH_PACKET;
        flow->ruleset = 0;
        flow->caller.pid = 0;
        flow->is_reachable = false;
        flow->netns = flow->netns == NETNS_INNER ? NETNS_OTHER : flow->netns;
        flow->count = (struct flow_count){0};
        flow->epoch = sandbox->epoch;
    }
    return flow;
}

/* The packet hook knows neither the process nor the namespace, so the socket hooks note them. */
INLINE void flow_note_caller(const struct sandbox_config *sandbox, struct flow *flow, void *context)
{
    __u64 cookie = bpf_get_netns_cookie(context);

    if (cookie == sandbox->netns_cookie)
        flow->netns = NETNS_SANDBOX;
    else
        flow->netns = cookie == sandbox->host_netns_cookie ? NETNS_HOST : NETNS_OTHER;
    flow->caller.pid = bpf_get_current_pid_tgid() >> 32;
    bpf_get_current_comm(flow->caller.comm, sizeof(flow->caller.comm));
}

/* In the host's namespace, loopback is the host's services. */
INLINE bool flow_owns_netns(const struct sandbox_config *sandbox, const struct flow *flow)
{
    return flow->netns == NETNS_SANDBOX ? sandbox->own_netns : flow->netns == NETNS_OTHER;
}

INLINE void flow_note_netns(const struct sandbox_config *sandbox, const struct flow *flow,
                            const struct judgement *judgement, void *context)
{
    if (flow->netns != NETNS_SANDBOX && passes(judgement) &&
        judgement->verdict.reason != REASON_LOCAL)
        note_other_netns(sandbox, bpf_get_netns_cookie(context));
}

/* A socket hook knows only loopback to be local. The packet hook sees the device. */
INLINE void set_place(struct attempt *attempt, const struct sandbox_config *sandbox,
                      const struct flow *flow, bool on_loopback)
{
    attempt->place = place_of(attempt->port, on_loopback && flow_owns_netns(sandbox, flow));
}

/* After set_place(): whether it depends on whose socket is at the other end. */
INLINE bool is_to_shared_loopback(const struct sandbox_config *sandbox,
                                  const struct attempt *attempt)
{
    return attempt->place == PLACE_OUTSIDE && addr_is_loopback(&attempt->addr) &&
           !is_service_port(sandbox, attempt->port) && attempt->protocol != PROTOCOL_PING;
}

INLINE bool flow_is_to(const struct flow *flow, const struct attempt *attempt)
{
    return flow->port == attempt->port && addr_equal(&flow->addr, &attempt->addr);
}

/* The ruleset under which the mark admitted this destination, or 0. */
INLINE __u64 flow_admitted_under(const struct flow *flow, const struct attempt *attempt)
{
    bool holds =
        flow_is_to(flow, attempt) && (flow->state != FLOW_LOCAL || place_is_local(attempt->place));

    return holds ? flow->ruleset : 0;
}

/* Whether it passes only while it stays local: to one of the namespace's own addresses, or to its
 * own socket. */
INLINE bool is_to_own_address(const struct judgement *judgement)
{
    return judgement->verdict.reason == REASON_LOCAL &&
           (!addr_is_loopback(&judgement->attempt.addr) ||
            judgement->attempt.place == PLACE_OWN_SOCKET);
}

/* Writes down what was admitted, and by which name. `name` is deciding_name()'s. */
INLINE void flow_record(const struct sandbox_config *sandbox, struct flow *flow,
                        const struct judgement *judgement, const struct name *name)
{
    const struct attempt *attempt = &judgement->attempt;
    bool is_same_flow = attempt->established && flow->ruleset && flow_is_to(flow, attempt);

    if (!is_same_flow)
        flow->name_role = NAME_ADMITTED;
    if (flow->name_role == NAME_ADMITTED && name) {
        flow->name = *name;
        flow->guard = judgement->evidence.guard;
    } else if (!is_same_flow) {
        flow->name.len = 0;
    }
    flow->addr = attempt->addr;
    flow->port = attempt->port;
    flow->is_tcp = attempt->protocol == PROTOCOL_TCP;
    flow->limits = judgement->evidence.limits;
    flow->ruleset = sandbox->ruleset;
    flow->strictness = strictness_of(&judgement->evidence, judgement->verdict.action);
    flow->audited = judgement->verdict.in_audit;
}

INLINE bool may_be_dns_socket(const struct attempt *attempt)
{
    return attempt->port >= DNS_PORT_MIN && addr_is_loopback(&attempt->addr);
}

/*
 * Sandboxes that share a namespace must not ask through each other's DNS sockets, nor reach
 * whatever took their own port while the daemon was away.
 */
INLINE void place_dns_socket(void *context, const struct sandbox_config *sandbox,
                             struct attempt *attempt)
{
    if (!may_be_dns_socket(attempt))
        return;
    __u32 found = listener_at(context, &attempt->addr, attempt->port, attempt->protocol, 0);

    if (found == LISTENER_OTHER || (found == LISTENER_NONE && attempt->port != sandbox->dns_port))
        return;
    attempt->place = found == LISTENER_NONE || found == dns_tag(sandbox->epoch) ? PLACE_OWN_DNS
                                                                                : PLACE_OTHER_DNS;
}

/* If the mark has `admitted` this destination, its name counts and expiry does not. */
INLINE void judge_flow(void *context, const struct sandbox_config *sandbox, const struct flow *flow,
                       struct judgement *judgement, bool admitted)
{
    place_dns_socket(context, sandbox, &judgement->attempt);
    judgement->attempt.established |= admitted;
    judge(sandbox, judgement, admitted ? flow : NULL);
}

static __noinline long bind_to(struct bpf_sock_addr *context, const struct addr *addr)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_addr = addr->words[3]};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};

    if (context->family == AF_INET)
        return bpf_bind(context, (void *)&v4, sizeof(v4));
    __builtin_memcpy(v6.sin6_addr, addr->words, sizeof(v6.sin6_addr));
    return bpf_bind(context, (void *)&v6, sizeof(v6));
}

/*
 * Whether a refused destination may be one of the namespace's own addresses, which come and go.
 * Only such an address can be bound, and the kernel would choose it as the source anyway. A wrong
 * guess opens nothing: the packet hook then checks the device.
 */
INLINE bool may_be_own_address(struct bpf_sock_addr *context, const struct sandbox_config *sandbox,
                               const struct flow *flow, const struct judgement *judgement,
                               bool is_tcp)
{
    const struct attempt *attempt = &judgement->attempt;
    __u32 reason = judgement->verdict.reason;

    if (reason_passes(reason) || !flow_owns_netns(sandbox, flow) ||
        (evidence_is_settled(&judgement->evidence) && reason != REASON_QUARANTINED))
        return false;
    long err = is_tcp ? bind_to(context, &attempt->addr) : -EINVAL;

    return err == 0 || (err == -EINVAL && listener_at(context, &attempt->addr, attempt->port,
                                                      attempt->protocol, 0) != LISTENER_NONE);
}
