/* Connections from the sandbox: whose they are, and what they open as. */
#pragma once

#include "broker/client.h"

/* Takes over a connection that was on its way to `destination`. */
struct client *intake_take(int fd, const struct target *destination);
size_t intake_count(void);
/* For those that wait to be accepted: lets the deadlines of idle connections pass. */
void intake_make_way(void);
/* After a change of the policy or the secrets: ends what they no longer allow. */
void intake_review(void);
