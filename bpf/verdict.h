/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The verdict. The hooks, the daemon's aborts, the resolver and `postern check` all compile this
 * file, and no other holds the order of its steps. It reads no map and no clock: a caller gathers
 * what the rules say, in its own way, and hands that in.
 *
 *     struct evidence evidence = evidence_start(&attempt, what the rules say of the address);
 *     for each name that the sandbox was told is at that address:
 *         evidence_add(&evidence, &attempt, what the rules say of that name);
 *     struct verdict verdict = verdict_of(&attempt, &evidence);
 *
 * The first step that applies decides:
 *
 *  1. The sandbox's own DNS socket passes. In quarantine, all else that is not local is refused.
 *     Any other DNS server is refused.
 *  2. A `!` address is refused. So is a metadata address that no entry names exactly.
 *  3. What stays in a network namespace of the sandbox's own passes, or goes to its own socket.
 *  4. A stream that has shown a `!` name is refused, and so is one whose opening may change.
 *  5. An address entry or `*` passes, unless a `!` name was answered with the address.
 *  6. A listed name that was answered with the address passes, and the name check follows.
 *  7. The rest is refused. Audit mode lets it through, unless a `!` name has shut the address.
 *
 * What passes from step 5 on goes to the broker, if its address or any name there needs that; a
 * datagram is then refused. The broker asks verdict_of_request() about each request.
 */
#pragma once

#include "bpf/abi.h"

enum place {
    PLACE_OUTSIDE,
    PLACE_LOCAL, /* it is known not to leave a namespace that is the sandbox's own */
    PLACE_OWN_DNS,
    PLACE_OTHER_DNS,
    /* On the loopback of a namespace that it shares with the host. */
    PLACE_OWN_SOCKET,
    PLACE_NO_SOCKET,
};

/* What the name check has made of a stream's first bytes, apart from the name. */
enum opens {
    OPENS_WELL,      /* so far, or there is no stream */
    OPENS_OTHERWISE, /* as neither TLS, HTTP/1 nor SSH */
    OPENS_BADLY,     /* with no name, or so that a server might read another */
    OPENS_UNSTEADY,  /* with bytes that its sender can still change, or has changed */
};

enum way {
    WAY_DIRECT, /* it is too late to redirect it to the broker, or there is none */
    WAY_MAY_REDIRECT,
    WAY_BROKERS, /* it is the broker's own */
};

/* The question. */
struct attempt {
    struct addr addr;
    __u16 port;
    __u8 protocol;    /* enum protocol; 0 asks whether any port will do, as for a look-up */
    __u8 place;       /* enum place */
    __u8 opens;       /* enum opens */
    __u8 way;         /* enum way */
    bool established; /* a live flow, which expiry leaves alone */
    bool is_quarantined;
};

/* A name that the sandbox was told is at the address. */
struct fact {
    __u32 found; /* enum found bits; FOUND_DENY also for a name on its CNAME chain */
    __u8 guard;  /* enum guard */
    bool is_expired;
    bool is_remembered; /* it is from the flow's mark, and counts whatever became of its grant */
    bool is_later;      /* it was answered after the name that decides so far */
};

/* How far a name decides. Of equals the first does, unless another is later or remembered. */
enum rank {
    RANK_NONE,
    RANK_EXPLAINS, /* it says why the attempt is refused */
    RANK_SHUTS,    /* it is denied, and the attempt would pass without it */
    RANK_ADMITS,
    RANK_ADMITS_LENIENTLY, /* on a port that its entry names, where any protocol may be spoken */
    RANK_ADMITS_UNCHECKED,
};

struct evidence {
    __u32 by_address;         /* enum found bits */
    __u32 by_shown;           /* those of the stream's SNI or Host */
    __u8 address_reason;      /* what would hold if there were no names */
    __u8 rank, reason, guard; /* of the name that decides so far */
    bool is_shut;             /* a `!` name was answered with the address */
    bool shows_name;
    __u16 limits; /* the upload limits of the address and of all its names */
};

enum action {
    ACTION_REFUSE,
    ACTION_PASS,
    ACTION_WATCH_NAME, /* pass, and ask again if the stream shows a name */
    ACTION_CHECK_NAME, /* pass, and ask again with what the stream opens with */
    ACTION_BROKER,
};

/* Zeroed, it refuses. */
struct verdict {
    __u8 action;   /* enum action */
    __u8 reason;   /* enum reason; in audit mode, why it would have been refused */
    bool in_audit; /* it passes whatever the reason, and is recorded */
    bool by_name;  /* the reason is about the last name for which evidence_add() returned true */
};

SHARED bool reason_passes(__u32 reason)
{
    return reason >= REASON_ADDRESS_RULE && reason <= REASON_INBOUND;
}

/* Audit mode lifts what an allow entry could lift, and nothing else. */
SHARED bool reason_is_final(__u32 reason)
{
    return reason == REASON_DENIED || reason == REASON_METADATA || reason == REASON_DNS_BYPASS ||
           reason == REASON_QUARANTINED;
}

/* The name check could not be done, whatever the name. */
SHARED bool reason_defeats_check(__u32 reason)
{
    return reason == REASON_BAD_OPENING || reason == REASON_ZERO_COPY;
}

/* For what the hooks do not redirect to the resolver: port 53 is seen only if it escaped that. */
SHARED enum place place_of(__u16 port, bool stays_local)
{
    return port == PORT_DNS ? PLACE_OTHER_DNS : stays_local ? PLACE_LOCAL : PLACE_OUTSIDE;
}

/* On these ports a stream must be TLS, HTTP/1 or SSH. */
SHARED bool port_is_web(__u16 port)
{
    return port == PORT_HTTP || port == PORT_HTTPS;
}

/* Whether a name, or an address, is listed for some requests only. */
SHARED bool is_held_to_requests(__u32 found)
{
    return (found & (FOUND_OWN_REQUESTS | FOUND_WHOLE)) == FOUND_OWN_REQUESTS;
}

SHARED bool needs_broker(__u32 found)
{
    return (found & FOUND_FORCED) || (found & (FOUND_REQUESTS | FOUND_WHOLE)) == FOUND_REQUESTS;
}

/*
 * Only a look-up shows that a name lies in a listed network, so the policy's author may not know.
 * Then the request rules of the one hold, though the other is allowed whole.
 */
SHARED bool pair_needs_broker(__u32 by_address, __u32 by_name)
{
    return needs_broker(by_address | by_name) || is_held_to_requests(by_address) ||
           is_held_to_requests(by_name);
}

SHARED bool place_is_local(__u8 place)
{
    return place == PLACE_LOCAL || place == PLACE_OWN_SOCKET;
}

SHARED enum reason reason_for_address(const struct attempt *attempt, __u32 found)
{
    if (attempt->place == PLACE_OWN_DNS)
        return REASON_LOCAL;
    if (attempt->is_quarantined && !place_is_local(attempt->place))
        return REASON_QUARANTINED;
    if (attempt->place == PLACE_OTHER_DNS || addr_is_docker_dns(&attempt->addr))
        return REASON_DNS_BYPASS;
    if (found & FOUND_DENY)
        return REASON_DENIED;
    if (!(found & FOUND_EXACT) && addr_is_metadata(&attempt->addr))
        return REASON_METADATA;
    if (place_is_local(attempt->place))
        return REASON_LOCAL;
    if (found & FOUND_ALLOW)
        return REASON_ADDRESS_RULE;
    if (found & FOUND_ANY)
        return REASON_UNRESTRICTED;
    return found & FOUND_LISTED ? REASON_PORT_NOT_LISTED : REASON_NOT_LISTED;
}

SHARED struct evidence evidence_start(const struct attempt *attempt, __u32 by_address)
{
    return (struct evidence){.by_address = by_address,
                             .limits = by_address >> FOUND_LIMITS_SHIFT,
                             .address_reason = reason_for_address(attempt, by_address)};
}

/* Steps 1 to 3, which no name can change. */
SHARED bool evidence_is_settled(const struct evidence *evidence)
{
    return reason_is_final(evidence->address_reason) || evidence->address_reason == REASON_LOCAL;
}

/* Where this is false, a caller may save itself the names: they change no action. */
SHARED bool evidence_needs_names(const struct evidence *evidence, bool policy_denies_names)
{
    return !evidence_is_settled(evidence) &&
           (policy_denies_names || !reason_passes(evidence->address_reason));
}

/* Whether only a `!` name could stop the attempt. */
SHARED bool evidence_needs_no_grant(const struct evidence *evidence)
{
    return reason_passes(evidence->address_reason) || (evidence->by_address & FOUND_AUDIT);
}

SHARED enum reason reason_for_name(const struct attempt *attempt, const struct evidence *evidence,
                                   const struct fact *fact)
{
    __u32 lifting = evidence->by_address & FOUND_BOUNDED ? FOUND_ALLOW : FOUND_LISTED;

    /* A mark holds no chain, so where a chain may be what is denied, only a grant can admit. */
    if ((fact->found & FOUND_DENY) || (fact->is_remembered && evidence->is_shut))
        return REASON_DENIED;
    if (!(fact->found & FOUND_ALLOW))
        return fact->found & FOUND_LISTED ? REASON_PORT_NOT_LISTED : REASON_NAME_NOT_LISTED;
    if (fact->guard != GUARD_NONE && !(evidence->by_address & lifting)) {
        if (fact->guard != GUARD_PRIVATE)
            return REASON_SPECIAL_ADDRESS;
        if (!(fact->found & FOUND_PRIVATE))
            return REASON_PRIVATE_ADDRESS;
    }
    if (attempt->protocol == PROTOCOL_UDP && attempt->port == PORT_HTTPS &&
        !(fact->found & FOUND_UNCHECKED))
        return REASON_QUIC;
    /* The broker connects for a stream that was admitted, perhaps long ago. */
    return fact->is_expired && !attempt->established && attempt->way != WAY_BROKERS
               ? REASON_GRANT_EXPIRED
               : REASON_NAME_RULE;
}

/* Returns whether this is now the name that decides. */
SHARED bool evidence_add(struct evidence *evidence, const struct attempt *attempt,
                         const struct fact *fact)
{
    enum reason reason = reason_for_name(attempt, evidence, fact);
    enum rank rank = RANK_EXPLAINS;

    if (reason == REASON_NAME_RULE && (fact->found & FOUND_UNCHECKED))
        rank = RANK_ADMITS_UNCHECKED;
    else if (reason == REASON_NAME_RULE)
        rank = (fact->found & FOUND_PORT_NAMED) && !port_is_web(attempt->port)
                   ? RANK_ADMITS_LENIENTLY
                   : RANK_ADMITS;
    else if (reason == REASON_DENIED && evidence_needs_no_grant(evidence))
        rank = RANK_SHUTS;
    evidence->is_shut |= reason == REASON_DENIED;
    if (pair_needs_broker(evidence->by_address, fact->found))
        evidence->by_address |= FOUND_BY_A_NAME;
    evidence->limits |= fact->found >> FOUND_LIMITS_SHIFT;
    if (rank + (fact->is_remembered || fact->is_later) <= evidence->rank)
        return false;
    evidence->rank = rank;
    evidence->reason = reason;
    evidence->guard = fact->guard;
    return true;
}

/* The stream's SNI or Host, of which the rules say `found`. */
SHARED void evidence_show(struct evidence *evidence, __u32 found)
{
    evidence->shows_name = true;
    evidence->by_shown = found;
}

/* The name in the mark of a live flow. Add it last. Returns as evidence_add() does. */
SHARED bool evidence_add_mark(struct evidence *evidence, const struct attempt *attempt, __u32 found,
                              enum guard guard, enum name_role role)
{
    struct fact fact = {.found = found, .guard = guard, .is_remembered = true};

    if (role != NAME_ADMITTED)
        evidence_show(evidence, found);
    return role != NAME_SHOWN && evidence_add(evidence, attempt, &fact);
}

SHARED enum strictness strictness_of(const struct evidence *evidence, enum action action)
{
    return action == ACTION_WATCH_NAME               ? CHECK_WATCH
           : evidence->rank == RANK_ADMITS_LENIENTLY ? CHECK_LENIENT
                                                     : CHECK_STRICT;
}

/* All that matters of an attempt whose verdict, under the same rules, was to look for its name. */
SHARED struct evidence evidence_for_opening(bool in_audit, __u8 strictness)
{
    if (strictness == CHECK_WATCH)
        return (struct evidence){.by_address = FOUND_WHOLE | (in_audit ? FOUND_AUDIT : 0),
                                 .address_reason = REASON_UNRESTRICTED};
    return (struct evidence){.by_address = in_audit ? FOUND_AUDIT : 0,
                             .rank = strictness ? RANK_ADMITS_LENIENTLY : RANK_ADMITS,
                             .reason = REASON_NAME_RULE};
}

SHARED enum reason reason_for_opening(const struct attempt *attempt,
                                      const struct evidence *evidence)
{
    if (evidence->shows_name && !(evidence->by_shown & FOUND_ALLOW))
        return REASON_SERVER_NAME;
    if (evidence->rank == RANK_ADMITS_LENIENTLY)
        return REASON_NAME_RULE;
    if (attempt->opens == OPENS_BADLY ||
        (attempt->opens == OPENS_OTHERWISE && port_is_web(attempt->port)))
        return REASON_BAD_OPENING;
    return REASON_NAME_RULE;
}

/* Steps 4 to 7. The action is what follows if the reason passes. */
SHARED struct verdict verdict_by_names(const struct attempt *attempt,
                                       const struct evidence *evidence)
{
    struct verdict verdict = {ACTION_PASS, evidence->address_reason, false, false};
    bool is_admitted = evidence->rank >= RANK_ADMITS;

    if (evidence->by_shown & FOUND_DENY) {
        verdict.reason = REASON_DENIED;
    } else if (attempt->opens == OPENS_UNSTEADY) {
        verdict.reason = REASON_ZERO_COPY;
    } else if (reason_passes(verdict.reason) && !evidence->is_shut) {
        /* An entry for the name is the narrower thing to report. */
        verdict.by_name = is_admitted && verdict.reason == REASON_UNRESTRICTED;
        verdict.reason = verdict.by_name ? REASON_NAME_RULE : verdict.reason;
    } else if (evidence->rank != RANK_NONE) {
        verdict.by_name = true;
        verdict.reason = evidence->reason;
        if (evidence->rank != RANK_ADMITS_UNCHECKED && attempt->protocol == PROTOCOL_TCP)
            verdict.action = ACTION_CHECK_NAME;
        if (is_admitted && verdict.action == ACTION_CHECK_NAME)
            verdict.reason = reason_for_opening(attempt, evidence);
    }
    return verdict;
}

/*
 * For what would pass. The other names at the address count even for a stream that has shown its
 * own, since a client uses one connection for all the names of a certificate.
 */
SHARED struct verdict verdict_by_way(const struct attempt *attempt, const struct evidence *evidence,
                                     struct verdict verdict)
{
    bool is_tcp = attempt->protocol == PROTOCOL_TCP;
    bool is_brokered =
        attempt->way != WAY_BROKERS &&
        (pair_needs_broker(evidence->by_address, evidence->by_shown) ||
         ((evidence->by_address & FOUND_BY_A_NAME) && !(evidence->by_shown & FOUND_UNCHECKED)));

    if (is_brokered && is_tcp && attempt->way == WAY_MAY_REDIRECT)
        verdict.action = ACTION_BROKER;
    else if (is_brokered && (is_tcp || attempt->protocol == PROTOCOL_UDP))
        verdict = (struct verdict){.reason = is_tcp ? REASON_NOT_BROKERED : REASON_QUIC,
                                   .by_name = evidence->rank != RANK_NONE};
    else if (verdict.action == ACTION_PASS && is_tcp && (evidence->by_address & FOUND_WATCHED))
        verdict.action = ACTION_WATCH_NAME;
    return verdict;
}

SHARED struct verdict verdict_of(const struct attempt *attempt, const struct evidence *evidence)
{
    struct verdict verdict = {ACTION_PASS, evidence->address_reason, false, false};

    if (!evidence_is_settled(evidence))
        verdict = verdict_by_names(attempt, evidence);
    if (attempt->place == PLACE_NO_SOCKET && !reason_passes(verdict.reason) &&
        !reason_is_final(verdict.reason))
        verdict.reason = REASON_NO_LISTENER;
    verdict.in_audit = (evidence->by_address & FOUND_AUDIT) && !reason_is_final(verdict.reason) &&
                       attempt->place != PLACE_OWN_DNS;
    if (!reason_passes(verdict.reason) && !verdict.in_audit)
        verdict.action = ACTION_REFUSE;
    else if (!evidence_is_settled(evidence))
        verdict = verdict_by_way(attempt, evidence, verdict);
    return verdict;
}

/* `by_host` is what the rules say of the host and port, and `by_request` of this request there. */
SHARED struct verdict verdict_of_request(__u32 by_host, __u32 by_request)
{
    struct verdict verdict = {.reason = REASON_NAME_RULE};

    if ((by_host | by_request) & FOUND_DENY)
        verdict.reason = REASON_DENIED;
    else if (!(by_host & (FOUND_ALLOW | FOUND_ANY)))
        verdict.reason = by_host & FOUND_LISTED ? REASON_PORT_NOT_LISTED : REASON_NAME_NOT_LISTED;
    else if (!(by_request & FOUND_ALLOW))
        verdict.reason = REASON_REQUEST_NOT_LISTED;
    verdict.in_audit = (by_host & FOUND_AUDIT) && !reason_is_final(verdict.reason);
    verdict.action =
        reason_passes(verdict.reason) || verdict.in_audit ? ACTION_PASS : ACTION_REFUSE;
    return verdict;
}
