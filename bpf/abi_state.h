/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The second part of bpf/abi.h: the layouts that change as traffic flows. */
#pragma once

/* ---- Written by a broker ---- */

/* What one of its own connections is for. */
struct purpose {
    struct addr addr;
    __u16 port;
    bool is_proxied;  /* it counts as going to this name or address, and port */
    bool needs_grant; /* it is refused unless this name was answered with its address */
    __u32 spare;
    struct name name;
};

/* ---- Written by the kernel programs ---- */

/* Where a socket was going when a hook redirected it. Other sockets have no such entry. */
struct redirect {
    struct addr nameserver;  /* whom it last asked, in place of the sandbox's resolver */
    struct addr destination; /* of a stream that goes to the broker */
    __u16 destination_port;  /* 0 unless it does */
    __u16 spare;
};

/* A client's port chooses a slot, and its note takes any of that slot's ways. */
#define NOTE_SLOTS 4096
#define NOTE_WAYS 4
/* The level of the socket option by which a broker takes a note. No protocol has it. */
#define NOTE_LEVEL 0x7b7b

/* Tells the broker where a redirected connection was going. It lasts until the broker takes it. */
struct broker_note {
    struct addr client, addr;
    __u16 client_port, port;
    __u32 spare;
    __u64 at_ns;      /* CLOCK_BOOTTIME */
    struct name name; /* the one that admitted it, if any did */
};

/* The name of that option: the client's port, and 15 bits of its address. */
SHARED __u32 note_number(const struct addr *client, __u16 port)
{
    return ((client->words[3] ^ client->words[3] >> 16) & 0x7fff) << 16 | port;
}

#define METERS_MAX 64

struct meter {
    __u64 id; /* a limit's, or 0 while it is free */
    __u64 used;
    __u64 since_s; /* CLOCK_BOOTTIME at the start of its period, which may be before the boot */
};

/* Per sandbox. The daemon makes it once, and a limit takes a meter when it is first met. */
struct meters {
    struct meter at[METERS_MAX];
};

SHARED bool meter_has_lapsed(const struct limit *limit, __u64 since_s, __u64 now_s)
{
    return limit->period_s && (__s64)(now_s - since_s) >= limit->period_s;
}

#define ROWS_MAX 65536
#define SANDBOX_ROWS_MAX 1024

struct amounts {
    __u64 connections, sent, received;
};

/* What a sandbox has exchanged with one name or address, on one port. */
struct row {
    struct amounts amounts;
    __u64 first_ns, last_ns; /* CLOCK_MONOTONIC */
    struct addr addr;        /* of a name, the first */
    __u16 port;              /* if it is inbound, the sandbox's own */
    __u8 protocol;           /* written last */
    bool is_inbound;
    __u32 spare;
    struct name name;
};

struct row_key {
    __u64 sandbox, id;
};

#define RUNNING_COUNTS 4096

/*
 * More bytes that a row has sent, where a packet finds them without a search: in an array, at the
 * remainder of the row's id. The first row to want a place keeps it until its sandbox ends.
 */
struct running_count {
    __u64 sandbox; /* 0 while it is free */
    __u64 sent;
    __u32 row;
    __u32 tick; /* of the kernel's clock, when the row itself was last told the time */
};

/* A sandbox's rows are numbered too, so that the daemon can find them among all the others. */
SHARED struct number_key row_number_key(__u32 epoch, __u64 number)
{
    return number_key((__u64)epoch << 32 | number);
}

/* For which name a stream's row and limits were last chosen. */
enum charged_for {
    CHARGED_FOR_NONE,
    CHARGED_FOR_ADMITTED, /* the one that admitted it, while it may yet show another */
    CHARGED_FOR_FINAL,
};

enum receiving {
    RECEIVING_UNKNOWN,  /* there is no `received_seq` yet */
    RECEIVING_OF_0_2_0, /* as the next, but its number may be past a FIN that was not counted */
    RECEIVING_ON,
    RECEIVING_ENDED,
};

/* From the daemon, for bpf/received.h. It is stored nowhere. */
struct count_request {
    struct sandbox_config sandbox;
    __u32 tuple[9]; /* a struct bpf_sock_tuple, as for a packet that arrives */
    bool is_v4;
};

/* How far a flow has been counted. */
struct flow_count {
    __u32 sent_seq, received_seq; /* TCP */
    __u32 row;                    /* in which its last bytes were counted */
    bool is_counted;              /* TCP */
    __u8 receiving;               /* enum receiving */
    __u16 names_seen; /* stands for the names that were at its address when it last sent data */
};

/* bpf/tcp.h has the transitions. A datagram socket is only ever NONE, OPEN or LOCAL. */
enum flow_state {
    FLOW_NONE,
    FLOW_OPEN,
    FLOW_OPENING,  /* admitted, and the name check has not ended */
    FLOW_UNPROVEN, /* passes only if its packets turn out to stay in the namespace */
    FLOW_LOCAL,    /* they did, and each one must: a sender can choose its device */
    FLOW_INBOUND,
    FLOW_REFUSED, /* for good: the daemon aborts it */
};

/* How far the packet hook may rely on the socket hooks. bpf/udp.h has the transitions. */
enum udp_trust {
    UDP_EACH_PACKET, /* not at all; zero, as for a socket that is older than the attach */
    UDP_ONE_PEER,    /* the only destination that it ever named is in the mark */
    UDP_MANY_PEERS,  /* all that it named were admitted, under the ruleset in the mark */
};

/* What the name in a mark is. */
enum name_role {
    NAME_ADMITTED,           /* the granted name that admitted the flow, if any did */
    NAME_ADMITTED_AND_SHOWN, /* and the stream's SNI or Host too */
    NAME_SHOWN,              /* the SNI or Host alone, which says nothing of the address */
};

/* What the name check refuses. */
enum strictness {
    CHECK_STRICT,
    CHECK_LENIENT, /* only a name that is clearly shown, and not allowed */
    CHECK_WATCH,   /* only such a name that is denied, or that needs the broker */
};

enum flow_netns {
    NETNS_SANDBOX,
    NETNS_OTHER,
    NETNS_HOST,
    NETNS_INNER, /* see bpf/inner.h */
};

/* Who made or connected a socket. Zero for one that is older than the attach. */
struct caller {
    __u32 pid;
    char comm[16];
};

/*
 * A socket's mark: what admitted its flow, so that the flow outlives the grant. No process can copy
 * marks to a new map, since that takes each socket's descriptor. So a field never moves, and what
 * finds no room here goes into a map of its own, as struct redirect did.
 */
struct flow {
#ifdef __bpf__
    struct bpf_spin_lock lock; /* threads may send on one datagram socket at once */
#else
    __u32 lock;
#endif
    __u32 epoch;
    __u64 ruleset; /* under which addr and port were last admitted */
    struct addr addr;
    __u16 port;
    __u8 state; /* enum flow_state */
    __u8 guard;
    __u8 netns;        /* enum flow_netns */
    __u8 name_role;    /* enum name_role */
    bool audited;      /* the name check only watches */
    __u8 trust;        /* enum udp_trust */
    __u8 charged_for;  /* enum charged_for, for TCP */
    bool is_tcp;       /* and has been admitted, now or before */
    __u8 strictness;   /* enum strictness */
    bool is_reachable; /* in a shared namespace, its own sandbox may send to it on loopback */
    __u16 limits;      /* those of its address, and of every name that is there */
    __u16 charged;     /* those of them that a stream is under */
    __u32 first_seq;   /* of a stream whose opening is checked */
    struct caller caller;
    struct flow_count count;
    struct name name; /* empty unless a name admitted it */
};

struct verdict_counts {
    __u64 verdicts[REASON_SLOTS];
    __u64 audited[REASON_SLOTS];
    __u64 events_dropped;
    __u64 rows;             /* in a tally: how many have been numbered */
    struct amounts traffic; /* in a tally: what found no row; in the totals: all */
};

#define TALLY_RECENT 16
#define TALLY_NETNS 8

/* Per sandbox. Allowed traffic looks it up only where it has no row. */
struct tally {
    struct verdict_counts counts;
    __u64 window_s, window_events;
    __u64 abort_asked_ns;
    __u32 recent[TALLY_RECENT];
    /* Namespaces besides its own from which it was let out, each at its cookie's remainder. */
    __u64 other_netns[TALLY_NETNS];
};

/* What goes through the ring buffer; protocol/event.h describes the fields. */
struct kernel_event {
    __u64 sandbox;
    struct addr addr;
    struct caller caller;
    __u16 port;
    __u8 verdict, reason, protocol, guard;
    bool is_opening;
    bool asks_abort; /* no event: a socket of the sandbox waits to be aborted */
    __u32 spare;
    struct name name;
};

enum event_verdict {
    EVENT_DENY,
    EVENT_AUDIT, /* passed only because of mode=audit */
    EVENT_USE,   /* allowed, in audit mode: for `postern learn`, and no part of `postern log` */
    EVENT_FAIL,  /* it failed, but not because of the policy */
};

_Static_assert(sizeof(struct flow) == 344, "pinned layout");
_Static_assert(__builtin_offsetof(struct flow, count) == 72, "pinned layout");
_Static_assert(sizeof(struct redirect) == 36, "pinned layout");
_Static_assert(sizeof(struct broker_note) == 304, "pinned layout");
_Static_assert(sizeof(struct purpose) == 280, "pinned layout");
_Static_assert(sizeof(struct row) == 320, "pinned layout");
_Static_assert(sizeof(struct running_count) == 24, "pinned layout");
_Static_assert(sizeof(struct meters) == 1536, "pinned layout");
_Static_assert(sizeof(struct tally) == 960, "pinned layout");
_Static_assert(sizeof(struct kernel_event) == 312, "pinned layout");
_Static_assert(REASON_COUNT <= REASON_SLOTS, "pinned layout");
