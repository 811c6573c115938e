/* Writing HTTP/1.1. Every head is written afresh, and framed by the broker alone. */
#pragma once

#include "broker/exchange.h"

/* Each writes what the side's peer has received. */
void http1_write_request(struct side *side);
/* `is_old` is for a client of HTTP/1.0. With `closes`, it says that the connection
 * ends after it. */
void http1_write_response(struct side *side, bool is_old, bool closes);
void http1_write_data(struct side *side, const char *data, size_t len);
void http1_write_end(struct side *side);
