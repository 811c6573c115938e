/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Everything that the kernel programs and user space share.
 *
 * The daemon compiles a whole policy, names included, into a *ruleset*. The resolver records only
 * facts: "this sandbox was told that NAME is at ADDRESS". The kernel joins the two at connect
 * time, so an edit is one atomic swap of the sandbox's ruleset id, and needs no resolver.
 *
 * These structs live in pinned maps. A change of layout or meaning needs a new MAPS_FORMAT.
 */
#pragma once

#ifdef __bpf__
#include "vmlinux.h"
#else
#include <linux/types.h>
#include <stdbool.h>
#endif

#define MAPS_FORMAT 1

#define NAME_LEN_MAX 253
#define LABEL_LEN_MAX 63

/* One form for both families: IPv4 is held as ::ffff:a.b.c.d. Network byte order. */
struct addr {
    union {
        __u8 bytes[16];
        __be32 words[4];
    };
};

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define BE32(x) __builtin_bswap32(x)
#define BE16(x) __builtin_bswap16(x)
#else
#define BE32(x) (x)
#define BE16(x) (x)
#endif

#define SHARED static inline __attribute__((always_inline, unused))

SHARED struct addr addr_from_v4(__be32 v4)
{
    return (struct addr){.words = {0, 0, BE32(0xffff), v4}};
}

SHARED bool addr_is_v4(const struct addr *a)
{
    return (a->words[0] | a->words[1] | (a->words[2] ^ BE32(0xffff))) == 0;
}

SHARED bool addr_equal(const struct addr *a, const struct addr *b)
{
    return ((a->words[0] ^ b->words[0]) | (a->words[1] ^ b->words[1]) |
            (a->words[2] ^ b->words[2]) | (a->words[3] ^ b->words[3])) == 0;
}

/* The unspecified address counts: the kernel delivers it to loopback. */
SHARED bool addr_is_loopback(const struct addr *a)
{
    if (addr_is_v4(a))
        return a->bytes[12] == 127 || a->words[3] == 0;
    return (a->words[0] | a->words[1] | a->words[2] | (a->words[3] & ~BE32(1))) == 0;
}

/* Where clouds hand out credentials, also as seen through NAT64's well-known prefix. */
SHARED bool addr_is_metadata(const struct addr *a)
{
    __u32 first = BE32(a->words[0]);
    __u32 last = BE32(a->words[3]);
    bool zero_middle = (a->words[1] | a->words[2]) == 0;

    if (addr_is_v4(a) || (first == 0x0064ff9b && zero_middle))
        return last == 0xa9fea9fe || /* 169.254.169.254: most clouds */
               last == 0xa9feaa02 || /* 169.254.170.2: ECS */
               last == 0xa9feaa17 || /* 169.254.170.23: EKS */
               last == 0xa9fe0017 || /* 169.254.0.23: Tencent */
               last == 0x646464c8 || /* 100.100.100.200: Alibaba */
               last == 0xa83f8110 || /* 168.63.129.16: Azure */
               last == 0xc00000c0;   /* 192.0.0.192: Oracle */
    return zero_middle && ((first == 0xfd000ec2 && (last == 0x254 || last == 0x23)) || /* AWS */
                           (first == 0xfd2000ce && last == 0x254));                    /* Google */
}

/* Bits, so that a rule can hold several. */
enum protocol {
    PROTOCOL_TCP = 1,
    PROTOCOL_UDP = 2,
    PROTOCOL_PING = 4,
    PROTOCOL_ALL = 7,
};

/* Why a flow or a query passed or did not. Stored in maps: append only. */
enum reason {
    REASON_NOT_LISTED,      /* no rule and no grant for this address; zero, so zero refuses */
    REASON_ADDRESS_RULE,    /* passes */
    REASON_NAME_RULE,       /* passes */
    REASON_UNRESTRICTED,    /* passes: `*` */
    REASON_LOCAL,           /* passes: the sandbox's own namespace, or its DNS socket */
    REASON_INBOUND,         /* passes: an accepted connection */
    REASON_DENIED,          /* a `!` entry */
    REASON_METADATA,        /* a cloud metadata address */
    REASON_NAME_NOT_LISTED, /* no entry for this name */
    REASON_PORT_NOT_LISTED, /* the name or address is listed, for other ports */
    REASON_GRANT_EXPIRED,   /* the name is listed, but its answer is too old */
    REASON_PRIVATE_ADDRESS, /* the name led to a private address, without `+private` */
    REASON_SPECIAL_ADDRESS, /* the name led to loopback, link-local or multicast */
    REASON_QUIC,            /* UDP 443 under a name rule */
    REASON_DNS_BYPASS,      /* a DNS server other than the sandbox's own socket */
    REASON_SOCKET_TYPE,     /* neither TCP, UDP nor ping */
    REASON_IP_OPTIONS,      /* IPv4 options or IPv6 extension headers */
    REASON_SERVER_NAME,     /* the SNI or Host is not allowed on this port */
    REASON_BAD_OPENING,     /* no name, an ambiguous one, or neither TLS nor HTTP on 80 or 443 */
    REASON_DNS_RATE,        /* dns-queries-per-second */
    REASON_DNS_NEW_NAMES,   /* dns-new-names-per-minute */
    REASON_DNS_PENDING,     /* dns-pending */
    REASON_GRANTS_FULL,     /* no room to record an answer */
    REASON_NO_MEMORY,       /* the kernel could not track the flow */
    REASON_COUNT,
};
#define REASON_SLOTS 32

SHARED bool reason_passes(__u32 reason)
{
    return reason >= REASON_ADDRESS_RULE && reason <= REASON_INBOUND;
}

/* What a rule must offer before a name may lead to this address. */
enum guard {
    GUARD_NONE,
    GUARD_PRIVATE, /* `+private`, or an address rule that covers the address */
    GUARD_SPECIAL, /* an address rule that covers the address */
};

/* What the rules say of one destination, gathered over every rule that matches it. */
enum found {
    FOUND_DENY = 1 << 0,
    FOUND_ALLOW = 1 << 1,
    FOUND_LISTED = 1 << 2,    /* an allow entry names it, on whatever port */
    FOUND_EXACT = 1 << 3,     /* allowed by a single-address rule */
    FOUND_ANY = 1 << 4,       /* `*` */
    FOUND_AUDIT = 1 << 5,     /* `mode=audit` */
    FOUND_PRIVATE = 1 << 6,   /* allowed by a `+private` rule */
    FOUND_UNCHECKED = 1 << 7, /* allowed by a `+unchecked` rule */
};

/* The order of the address rules. REASON_NOT_LISTED and REASON_PORT_NOT_LISTED leave it to grants.
 */
SHARED enum reason reason_for_address(const struct addr *a, __u32 found)
{
    if (found & FOUND_DENY)
        return REASON_DENIED;
    if (!(found & FOUND_EXACT) && addr_is_metadata(a))
        return REASON_METADATA;
    if (found & FOUND_ALLOW)
        return REASON_ADDRESS_RULE;
    if (found & FOUND_ANY)
        return REASON_UNRESTRICTED;
    return found & FOUND_LISTED ? REASON_PORT_NOT_LISTED : REASON_NOT_LISTED;
}

/* Whether a name, granted for an address under `guard`, admits a flow to it. */
SHARED enum reason reason_for_name(__u32 by_name, __u32 by_address, __u32 guard, bool is_quic)
{
    if (by_name & FOUND_DENY)
        return REASON_DENIED;
    if (!(by_name & FOUND_ALLOW))
        return by_name & FOUND_LISTED ? REASON_PORT_NOT_LISTED : REASON_NAME_NOT_LISTED;
    if (guard != GUARD_NONE && !(by_address & FOUND_LISTED)) {
        if (guard != GUARD_PRIVATE)
            return REASON_SPECIAL_ADDRESS;
        if (!(by_name & FOUND_PRIVATE))
            return REASON_PRIVATE_ADDRESS;
    }
    return is_quic && !(by_name & FOUND_UNCHECKED) ? REASON_QUIC : REASON_NAME_RULE;
}

/* ---- Written by the resolver ---- */

#define GRANTS_MAX 262144
#define NAMES_MAX 131072
/* Entries of each map that the resolver leaves to the daemon, for hosts entries. */
#define HOSTS_RESERVE 16384
#define GRANT_SLOTS 16

/* Lower case, no trailing dot, and last character first, so that a suffix is a prefix. */
struct name {
    __u8 len;
    __u8 unused[2];
    char reversed[NAME_LEN_MAX]; /* zero past len */
} __attribute__((aligned(8)));

/* An owner is a cgroup id. With OWNER_RULESET set it is a ruleset, and the daemon's to manage. */
#define OWNER_RULESET (1ULL << 63)

struct name_key {
    __u64 owner;
    __u32 id; /* never 0, and not used again while any grant may hold it */
    __u32 zero;
};

struct grant_key {
    __u64 owner;
    struct addr addr;
};

struct grant_slot {
    __u32 name_id;   /* 0 ends the list */
    __u32 expires_s; /* CLOCK_BOOTTIME */
};

/* The names that led to one address, most recently answered first. Always replaced whole. */
struct grant {
    struct grant_slot slots[GRANT_SLOTS];
    __u8 guards[GRANT_SLOTS]; /* enum guard, per slot */
};

_Static_assert(sizeof(struct name) == 256, "pinned layout");
_Static_assert(sizeof(struct name_key) == 16, "pinned layout");
_Static_assert(sizeof(struct grant_key) == 24, "pinned layout");
_Static_assert(sizeof(struct grant) == 144, "pinned layout");
