/*
 * Keeps `postern reattach` running while PATH_ATTACHED has records. It is a process of its own
 * because an engine's API hangs while that engine waits for the daemon.
 */
#pragma once

#include "protocol/spec.h"

/* Starts it afresh, so that it reads the records again. */
void reattach_restart(void);
/* -ENOENT for a container without a record, and for NULL. */
int reattach_forget(const char *container_id, struct error *error);
/* Stores the sandbox's own policy in its container's record, if that has one. */
int reattach_update(const char *container_id, const char *own, struct error *error);
