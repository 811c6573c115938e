/* The records of the requests that a sandbox's broker has allowed. */
#pragma once

#include "daemon/registry.h"

/* Logs those that are new in its ring. The broker need not run. */
void broker_requests_take(struct sandbox *sandbox);
/* Kills the broker, and then logs those too that were under way. It needs only the id and spec. */
void broker_requests_close(struct sandbox *sandbox);
