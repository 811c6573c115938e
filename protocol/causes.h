/* What went wrong at a broker, where one reason has several causes. */
#pragma once

/* A broker outlives its daemon, and sends these: append only. */
enum cause {
    CAUSE_NONE,
    CAUSE_UNREACHABLE,
    CAUSE_REFUSED,
    CAUSE_TIMED_OUT,
    CAUSE_CERTIFICATE,
    CAUSE_TLS,
    CAUSE_PROXY,
    CAUSE_CLOSED,
    CAUSE_BAD_REPLY,
    CAUSE_CUT,
    CAUSE_HANDSHAKE,
    CAUSE_SLOW,
    CAUSE_RESETS,
    CAUSE_STREAMS,
    CAUSE_MEMORY,
    CAUSE_FULL,
    CAUSE_WAITED,
    CAUSE_DIED,
    CAUSE_COUNT,
};

/* Both give NULL for none, and for one that is unknown. */
const char *cause_name(enum cause cause);
const char *cause_advice(enum cause cause);
