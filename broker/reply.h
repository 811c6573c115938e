/*
 * Reads a server's reply in HTTP/1, as leniently as curl does. llhttp cannot be made to, and reads
 * the sandbox's requests alone. Leniency is safe here: a connection serves one client, and that
 * client gets each head and all framing written afresh.
 */
#pragma once

#include "broker/head.h"
#include "broker/queue.h"

enum reply_step {
    REPLY_AT_STATUS,
    REPLY_AT_FIELDS,
    REPLY_AT_BODY,
    REPLY_AT_REST, /* the body ends with the connection */
    REPLY_AT_SIZE,
    REPLY_AT_CHUNK,
    REPLY_AT_CHUNK_END,
    REPLY_AT_TRAILERS,
    REPLY_AT_END,
};

enum reply_event {
    REPLY_WANTS_MORE,
    REPLY_HAS_HEAD, /* which may be an interim one */
    REPLY_HAS_DATA,
    REPLY_HAS_ENDED,
    REPLY_IS_BAD,
};

/* Zeroed, it is ready for a reply. */
struct reply {
    enum reply_step step;
    struct queue line; /* the start of one */
    uint64_t left;     /* of the body, or of the chunk */
    size_t line_bytes; /* since the last head or data */
    bool may_fold;     /* the last line made a field */

    bool is_for_head, is_for_connect; /* the caller sets these, by the request's method */
    /* Once it has its head. */
    bool keeps_open;
    bool switches;         /* another protocol follows the head */
    unsigned idle_seconds; /* for which the server says that it keeps the connection; or 0 */
};

struct reply_input {
    const char *at;
    size_t len;
    size_t data_len; /* with REPLY_HAS_DATA: so many bytes before `at` are the body's */
};

/* Takes bytes from `input` up to the next event. Fields go into `head`: later, the trailers. */
enum reply_event reply_read(struct reply *reply, struct head *head, struct reply_input *input);
void reply_clear(struct reply *reply);
