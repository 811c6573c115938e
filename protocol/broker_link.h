/*
 * Between the daemon and one sandbox's broker. The broker listens, so that it outlives a daemon and
 * the next can connect. It may then be of an older version: keep these layouts, or raise the
 * format.
 */
#pragma once

#include "protocol/event.h"

#define BROKER_FORMAT 1
#define BROKER_LISTENERS 2 /* on 127.0.0.1, and on ::1 where the host has IPv6 */
#define BROKER_ORDERS_MAX (64U << 20)
#define BROKER_LEDGER_BYTES (128U << 10)

enum broker_message_type {
    /* To the broker. */
    BROKER_ORDERS = 2, /* a file of JSON: daemon/children/orders.c writes it */
    BROKER_CALL = 3,   /* from a new daemon */
    /* From it. */
    BROKER_OBEYS = 4,   /* those orders are in force */
    BROKER_LISTENS = 5, /* the answer to a call: the listeners */
    BROKER_EVENT = 6,
    BROKER_SERVES = 8, /* its first word to each daemon */
    BROKER_ENDS = 9,   /* its last, if it ends with no connection open */
    /* To it, first: the map `purposes`, a file of roots, its broker_file, and the listeners. */
    BROKER_START = 10,
    /* From it. */
    BROKER_HAS_REQUESTS = 11, /* in its ring */
};

struct broker_message {
    uint32_t format, type;
    uint64_t dropped; /* events, since the last message */
    struct log_event event;
};

#define REQUEST_SLOTS 128
#define OPEN_REQUEST_SLOTS 256

/* Of the requests that the sandbox's brokers have allowed. */
struct request_counts {
    uint64_t records;
    uint64_t over_limit, unwritten; /* the rest: past events-per-second, or with the ring full */
};

struct request_ring {
    struct request_counts made, taken; /* the daemon writes the second */
    uint64_t open_count;               /* of those under way, with any that have no place */
    struct log_request open[OPEN_REQUEST_SLOTS]; /* a free place has no time */
    struct log_request slots[REQUEST_SLOTS];
};

/* The file that each broker of a sandbox leaves to the next. */
struct broker_file {
    char ledger[BROKER_LEDGER_BYTES];
    struct request_ring requests;
};

_Static_assert(sizeof(struct broker_message) == 592, "a new layout needs a new format");
