/*
 * The records of `postern log --requests`. They go into memory that the daemon reads, since waking
 * it for each would cost a fifth as much as the request, and since a broker may be killed any time.
 */
#pragma once

#include "broker/exchange.h"

/* Until then, records go nowhere. */
void request_log_open(struct request_ring *shared);
/* A record for the gate to fill in; or NULL, past this second's allowance. */
struct log_request *request_log_begin(uint8_t loan);
/* Stores its record once its body is sent and its status known, or at its end. */
void request_log_follow(struct exchange *exchange, bool is_over);
/* Tells the daemon, if there is something for it to read. */
void request_log_announce(void);
