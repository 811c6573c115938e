/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The layouts that the kernel programs and user space share.
 *
 * The daemon compiles a whole policy, names included, into a *ruleset*. The resolver records only
 * facts: "this sandbox was told that NAME is at ADDRESS". The kernel joins the two at connect
 * time, so an edit is one atomic swap of the sandbox's ruleset id, and needs no resolver.
 *
 * These structs live in pinned maps. A spare field may be given a meaning under which zero is what
 * older versions meant. Any other change needs a new version of that map: see loader/upgrade.c.
 */
#pragma once

#include "bpf/address.h"

#define PORT_DNS 53
#define PORT_HTTP 80
#define PORT_HTTPS 443

#define NAME_LEN_MAX 253
#define LABEL_LEN_MAX 63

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
    REASON_FORGED_LOCAL,    /* local traffic with a foreign source, or sent out of a real device */
    REASON_NO_LISTENER,     /* nothing listens on that port of the host's loopback */
    REASON_NO_ADDRESS,      /* the name is allowed, and its servers have nothing for it */
    REASON_DNS_FAILED,      /* the name is allowed, and no server gave a usable reply */
    REASON_DNS_TYPE,        /* ANY, a zone transfer, or another class than IN */
    REASON_UPLOAD_LIMIT,    /* an `upload=` is used up */
    REASON_REQUEST_NOT_LISTED, /* the host is listed, for other paths or methods */
    REASON_FOREIGN_CREDENTIAL, /* on a secret's host, one that is not the sandbox's placeholder */
    REASON_BAD_REQUEST,        /* malformed, too large, or one that a server might read otherwise */
    REASON_NOT_BROKERED,       /* it needs the broker, and was not redirected */
    REASON_WRONG_ADDRESS,      /* the shown name was not looked up as this brokered address */
    REASON_BROKER_LIMIT,       /* too slow, too many resets, or no room even to wait */
    REASON_BROKER_DOWN,        /* neither it nor the daemon runs */
    REASON_SERVER_FAILED,      /* the broker got no whole reply from the server */
    REASON_ZERO_COPY,          /* an opening whose bytes the sender can change, or has changed */
    REASON_PACKET_SOCKET,      /* a frame from a socket that no cgroup hook sees */
    REASON_TAP_DEVICE,         /* a tun, tap or vhost device */
    REASON_UNREADABLE_REPLY,   /* the broker cannot search it for the secret that was sent */
    REASON_CLIENT_DISTRUST,    /* a client has rejected the broker's certificate */
    REASON_QUARANTINED,
    REASON_COUNT,
};
#define REASON_SLOTS 48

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
    /* An address entry lifts a guard only on its own ports, since the ceiling allows no more. */
    FOUND_BOUNDED = 1 << 8,
    FOUND_PORT_NAMED = 1 << 9,    /* allowed by a name's rule that has ports */
    FOUND_FORCED = 1 << 10,       /* a rule sends it to the broker, whatever else allows it */
    FOUND_REQUESTS = 1 << 11,     /* allowed by a rule for some requests */
    FOUND_WHOLE = 1 << 12,        /* allowed, over TCP, by a rule that is not */
    FOUND_WATCHED = 1 << 13,      /* the policy holds some name back, so a shown name matters */
    FOUND_BY_A_NAME = 1 << 14,    /* in evidence: a name at the address needs the broker */
    FOUND_OWN_REQUESTS = 1 << 15, /* FOUND_REQUESTS, by a rule for a name or an address */
};

/* A rule gives these on its ports whatever the protocol, or HTTP/3 would get past the broker. */
#define FOUND_FOR_BROKER (FOUND_FORCED | FOUND_REQUESTS | FOUND_OWN_REQUESTS | FOUND_WHOLE)

/* The upper 16 bits have one for each of the ruleset's upload limits that it is under. */
#define FOUND_LIMITS_SHIFT 16

/* ---- Written by the resolver ---- */

#define GRANTS_MAX 262144
#define NAMES_MAX 131072
/* Entries of each map that the resolver leaves to the daemon, for hosts entries. */
#define HOSTS_RESERVE 16384
#define GRANT_SLOTS 16
#define GRANT_PAGES 16
#define ADDRESS_SLOTS (GRANT_PAGES * GRANT_SLOTS)
/* A slot that changed is read again. A sandbox can keep one changing, so the steps are bounded. */
#define SLOT_STEPS_MAX (2 * ADDRESS_SLOTS)

/* Lower case, no trailing dot, and last character first, so that a suffix is a prefix. */
struct name {
    __u8 len;
    __u8 unused[2];
    char reversed[NAME_LEN_MAX]; /* zero past len */
} __attribute__((aligned(8)));

/* An owner is a cgroup id. With OWNER_RULESET set it is a ruleset, and the daemon's to manage. */
#define OWNER_RULESET (1ULL << 63)

/* The most CNAMEs between a name and its address. */
#define CHAIN_MAX 16

struct name_key {
    __u64 owner;
    __u32 id;   /* never 0, and not used again while any grant may hold it */
    __u32 step; /* 0 for the name that was asked for; then each CNAME's target, with no gap */
};

struct grant_key {
    __u64 owner;
    struct addr addr;
};

/* Where an address has more names than one grant holds, the next page follows each full one. */
#define GRANT_PAGE_SHIFT 56

SHARED __u64 grant_page_owner(__u64 owner, __u64 page)
{
    return owner ^ page << GRANT_PAGE_SHIFT;
}

struct grant_slot {
    __u32 name_id;   /* 0 ends the list */
    __u32 expires_s; /* CLOCK_BOOTTIME */
};

/*
 * The names that led to one address. An answer puts its name in the first slot of the first page,
 * and a name may be in several slots. The hooks read slot by slot while the resolver replaces
 * pages, so a name never leaves its slot for an earlier one, and gives way only to a name in the
 * same slot or a later one.
 */
struct grant {
    struct grant_slot slots[GRANT_SLOTS];
    __u8 guards[GRANT_SLOTS]; /* enum guard, per slot */
};

/* ---- Written by the daemon ---- */

/* Sandboxes' DNS sockets lie above the ephemeral ports, and carry a tag as their SO_PRIORITY. */
#define DNS_PORT_MIN 61000
#define DNS_TAG 0x7b000000U
#define DNS_TAG_MASK 0xff000000U

SHARED __u32 dns_tag(__u32 epoch)
{
    return DNS_TAG | (epoch & ~DNS_TAG_MASK);
}

enum config_flag {
    CONFIG_DENIES_NO_NAME = 1 << 0, /* without it, FOUND_WATCHED holds for every address */
    CONFIG_BOUNDED = 1 << 1,        /* FOUND_BOUNDED holds for every address */
    CONFIG_UNSAVED = 1 << 2,       /* for the next daemon: the state file is wider than the rules */
    CONFIG_LIMITED = 1 << 3,       /* the ruleset has upload limits */
    CONFIG_BROKERS_NAMES = 1 << 4, /* a look-up can bring an address under the broker */
    CONFIG_BROKER = 1 << 5,        /* this is the copy on the cgroup of the sandbox's broker */
    CONFIG_GUARDED = 1 << 6,       /* it may have CAP_NET_RAW, and has an entry in `guarded` */
    CONFIG_NESTS = 1 << 7, /* nothing in it can give a network namespace a device that leads out */
    CONFIG_QUARANTINED = 1 << 8, /* see config_set_quarantine() */
};

/* A cgroup's storage, always replaced whole. Zeroed, it refuses everything. */
struct sandbox_config {
    __u64 id;      /* the cgroup's id */
    __u64 ruleset; /* random, with OWNER_RULESET; no two live ones share a ruleset_tag() */
    __u64 netns_cookie, host_netns_cookie;
    __u32 epoch; /* random per attach and never 0: marks from an earlier attach are void */
    __u32 events_per_second : 20;
    __u32 broker_slot : 12; /* see broker_port_of() */
    __u16 dns_port;
    bool own_netns;
    bool has_address_rules, has_hosts; /* these two only save look-ups */
    __u8 total_limits;                 /* so many of the first limits are on all that it sends */
    __u16 flags;                       /* enum config_flag */
};

/*
 * The ruleset gets another id, so that no mark holds and each live flow is judged again. Its tag
 * stays, and with that its rules, and the change can be undone from the config alone.
 */
SHARED void config_set_quarantine(struct sandbox_config *sandbox, bool is_on)
{
    if (is_on == ((sandbox->flags & CONFIG_QUARANTINED) != 0))
        return;
    sandbox->flags ^= CONFIG_QUARANTINED;
    sandbox->ruleset ^= sandbox->ruleset ? 1ULL << 32 : 0;
}

#define BROKER_SLOTS 4096

/* Its listeners carry the tag of its DNS sockets, and so are closed to neighbours likewise. */
SHARED __u16 broker_port_of(const struct sandbox_config *sandbox)
{
    return sandbox->broker_slot ? DNS_PORT_MIN + sandbox->broker_slot : 0;
}

/* On loopback, whether it is the port of the sandbox's DNS or of its broker. */
SHARED bool is_service_port(const struct sandbox_config *sandbox, __u16 port)
{
    return port == sandbox->dns_port || (port && port == broker_port_of(sandbox));
}

/* Three bytes, so that it can take the place of a name's header in a key. */
SHARED __u32 ruleset_tag(__u64 ruleset)
{
    return ruleset & 0xffffff;
}

struct address_rule_key {
    __u32 prefixlen;
    __u32 tag;
    struct addr addr;
};

/* A whole name would not fit the programs' stack. A rule holds what its key has no room for. */
#define KEY_NAME_LEN 125
#define PATTERN_LEN_MAX (NAME_LEN_MAX - KEY_NAME_LEN)

/* The key starts at `prefixlen`. */
struct name_rule_key {
    __u32 unused;
    __u32 prefixlen;
    __u8 tag[3];
    char reversed[KEY_NAME_LEN];
} __attribute__((aligned(8)));
#define NAME_RULE_KEY_SIZE (sizeof(struct name_rule_key) - sizeof(__u32))

SHARED void name_rule_key_set(struct name_rule_key *key, const struct name *name, __u32 tag)
{
    __builtin_memcpy((__u64 *)key + 1, name, sizeof(key->tag) + sizeof(key->reversed));
    key->prefixlen = 8 * (3 + (name->len < KEY_NAME_LEN ? name->len : KEY_NAME_LEN));
    key->tag[0] = tag >> 16;
    key->tag[1] = tag >> 8;
    key->tag[2] = tag;
}

/* For maps that are tries only because an empty trie, unlike an empty hash, takes no memory. */
struct number_key {
    __u32 prefixlen; /* 64 */
    __u32 high, low;
};

SHARED struct number_key number_key(__u64 number)
{
    return (struct number_key){64, number >> 32, (__u32)number};
}

/* What a rule covers, of all that its key is a prefix of. */
enum shape {
    SHAPE_ALL = 1,    /* an IPv4 prefix, an IPv6 prefix of 96 bits or more, or `*` */
    SHAPE_IPV6,       /* a shorter IPv6 prefix: no IPv4 address */
    SHAPE_NAME,       /* the name itself */
    SHAPE_SUBDOMAINS, /* names below it */
    SHAPE_SUBTREE,    /* both */
};

/* A trie holds the first rule of each target. The rest are chained, in the map more_rules. */
struct kernel_rule {
    __u64 deadline_ns; /* CLOCK_BOOTTIME, or 0 */
    __u32 next;        /* number_key(tag << 32 | next), or 0 */
    __u32 found;       /* enum found bits, where protocol and port match */
    __u32 spare;
    __u16 prefixlen; /* of the target's key */
    __u16 port_min, port_max;
    __u8 protocols;
    __u8 shape;
    bool has_parent; /* a shorter target is a prefix of this one */
    __u8 pattern_len;
    __u8 zero;
    __u8 spare_byte;
    char pattern[PATTERN_LEN_MAX]; /* the reversed name past the key; a star stays in its label */
};

#define LIMITS_MAX 16
#define LIMIT_BYTES_MIN 64 /* what a datagram or a connection costs at least */

struct limit {
    __u64 id; /* stands for what it is on, and its period; the same in any ruleset, and never 0 */
    __u64 bytes;
    __u32 period_s; /* or 0 */
    __u32 spare;
};

/* Per ruleset. */
struct limits {
    struct limit at[LIMITS_MAX];
};

_Static_assert(sizeof(struct name) == 256, "pinned layout");
_Static_assert(sizeof(struct name_key) == 16, "pinned layout");
_Static_assert(sizeof(struct grant_key) == 24, "pinned layout");
_Static_assert(sizeof(struct grant) == 144, "pinned layout");
_Static_assert(sizeof(struct sandbox_config) == 48, "pinned layout");
_Static_assert(sizeof(struct address_rule_key) == 24, "pinned layout");
_Static_assert(sizeof(struct name_rule_key) == 136, "pinned layout");
_Static_assert(sizeof(struct kernel_rule) == 160, "pinned layout");
_Static_assert(sizeof(struct limits) == 384, "pinned layout");

#include "bpf/abi_state.h"
