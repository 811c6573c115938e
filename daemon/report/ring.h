/* The kernel's ring buffer, which tells of events and of connections that wait to be aborted. */
#pragma once

#include "daemon/daemon.h"

int ring_start(struct error *error);
/* Afterwards, all that the kernel has told so far is in the recorder's queue, or counted. */
void ring_drain(void);
