/*
 * Sharing descriptors among sandboxes. A share is two of them: enough for one query that waits
 * for upstream, or for one TCP connection.
 */
#pragma once

#include "resolver/tenant.h"

/* Sets aside what the sandboxes' own sockets will need. */
void share_init(uint64_t descriptor_limit);
/* Call before adding to `pending_count` or `connection_count`. */
bool share_take(const struct tenant *tenant);
void share_return(void);
