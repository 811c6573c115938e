/* What a client and the log are told when a server gives no reply, or only a part of one. */
#pragma once

#include "broker/exchange.h"

/* Whether the kernel has refused or aborted it, which has a row of its own. */
bool failure_is_kernels(const struct conn *server);
/* Whether the server may have closed it for being idle, just as a request was on its way. */
bool failure_may_be_idleness(const struct exchange *exchange, const struct conn *server);
/* For an exchange whose server's side has left `server`. */
void failure_tell(struct exchange *exchange, const struct conn *server, bool was_ready);
