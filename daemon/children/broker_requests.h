/* The records of the requests that a sandbox's broker has allowed. */
#pragma once

#include "daemon/registry.h"

/* Logs those that are new in its ring. The broker need not run. */
void broker_requests_take(struct sandbox *sandbox);
