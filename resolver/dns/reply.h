/* The message that a client gets, built afresh from its question and an answer. */
#pragma once

#include "resolver/dns/answer.h"

#define REPLY_SIZE_MAX (ANSWER_SIZE_MAX + 128) /* with the OPT record */

/* Why a reply holds no answer, or not all of one. Each has an Extended DNS Error. */
enum excuse {
    EXCUSE_NONE,
    EXCUSE_NOT_LISTED,
    EXCUSE_DENIED,
    EXCUSE_FILTERED,
    EXCUSE_RATE,
    EXCUSE_NEW_NAMES,
    EXCUSE_PENDING,
    EXCUSE_GRANTS_FULL,
    EXCUSE_UPSTREAM,
    EXCUSE_UPLOAD,
    EXCUSE_QUARANTINED,
};

struct reply {
    uint8_t rcode;
    enum excuse excuse;
    const struct answer *answer; /* or NULL */
    uint32_t ttl;
    const bool *withheld; /* one for each of the answer's addresses, or NULL */
};

/*
 * Writes at most `size` bytes, which is DNS_PLAIN_SIZE or more, and returns how many. A truncated
 * reply holds the records that fit, for clients that never try TCP.
 */
size_t reply_write(const struct query *query, const struct reply *reply, uint8_t *message,
                   size_t size);
