/*
 * What the daemon and postern-recorder say to each other.
 *
 * The daemon puts messages in a queue, which is a SOCK_SEQPACKET pair of which it keeps both ends.
 * The recorder peeks at a message, stores it, sends a receipt, and only then takes it out. So what
 * one recorder has not finished waits for the next. Each message is complete in itself.
 */
#pragma once

#include <time.h>

#include "base/launch.h"
#include "protocol/event.h"
#include "protocol/spec.h"

#define RECORDER_PROGRAM "postern-recorder"

#define RECORDER_HELD_BYTES (16 << 20)

/*
 * The only message on LINK_FD. Its fds are the queue; a file of RECORDER_HELD_BYTES, in which one
 * recorder leaves the next the changes that the disk would not take; and PATH_LOG, if that is
 * there.
 */
struct recorder_start {
    uint32_t log_max_bytes;
    bool to_journal, to_syslog;
    /* How many recorders have ended since the last receipt, without being dismissed. */
    uint32_t failures;
};

enum recorder_type {
    RECORDER_BEGIN,   /* `is_audit` */
    RECORDER_EVENT,   /* `event`, and a policy. The file is the sandbox's refused.txt, if any */
    RECORDER_DROPPED, /* `drops`: more events did not reach the log */
    RECORDER_REQUEST, /* `request` and `secret` */
    RECORDER_REQUESTS_DROPPED, /* `drops` */
    RECORDER_CHANGE,           /* the file has its fields, in JSON */
    RECORDER_TRAFFIC, /* the file has each `struct row`; the last is for all that found no room */
    RECORDER_END,     /* the same for the last time, with a policy if it is known */
    RECORDER_METRICS, /* the file has a `struct metrics`, and its receipt has the text for that */
    RECORDER_DISMISS, /* the recorder may end, unless another message follows */
    RECORDER_REFUSED, /* only from the recorder, with no serial: a new text for refused.txt */
};

struct drops {
    uint64_t count;
    uint64_t
        unwritten; /* those of them that were within the limit, and that the log did not take */
};

static inline void drops_add(struct drops *to, struct drops more)
{
    to->count += more.count;
    to->unwritten += more.unwritten;
}

/*
 * A JSON object follows, with the sandbox's "name", "container_id", "image" and "labels". The fds
 * are those that it has of a compiled policy and a file, in this order.
 */
struct recorder_message {
    uint32_t type;
    bool has_policy;
    uint64_t serial;
    struct timespec time;
    uint64_t sandbox, epoch;
    uint64_t policy; /* the same number only for the same policy; or 0 */
    union {
        bool is_audit;
        struct drops drops;
        struct log_event event;
        struct {
            struct log_request request;
            char secret[SANDBOX_NAME_MAX + 1];
        };
    };
};

#define RECEIPT_TEXT_MAX (1U << 17)

/* A text may follow. The recorder reads a sandbox's bytes, so the daemon trusts nothing here. */
struct receipt {
    uint32_t type;
    uint32_t trouble; /* the errno of the latest write to the log, which may be 0 */
    uint64_t serial, sandbox;
    struct drops lost; /* zero if it was stored; else its `drops`, or one that is unwritten */
    uint64_t forwards_dropped; /* since the last receipt */
};

/* The recorder's exit status when it finds a directory of the log missing, or a file not its own.
 */
#define RECORDER_NEEDS_FILES 3
