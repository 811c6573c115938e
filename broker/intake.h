/* Connections from the sandbox: whose they are, and what they open as. */
#pragma once

#include "broker/client.h"

/* Takes over a listening socket. */
void intake_listen(int listener);
/* Takes over a connection that was on its way to `destination`. */
struct client *intake_take(int fd, const struct target *destination);
/* After a change of the policy or the secrets: ends what they no longer allow. */
void intake_review(void);
