/* The kernel's rows of traffic, on their way to the log. */
#pragma once

#include "recorder/eventlog.h"

/* These two return whether they were stored. `file` is that of RECORDER_TRAFFIC. */
bool traffic_store(const struct event_source *source, int file);
/* For a sandbox that has ended. Its policy is read only if it has had traffic. */
bool traffic_close(struct event_source *source, int file, uint64_t policy_serial, int policy);
/* Writes the runs that the disk would not take. Returns in how many milliseconds to call it again,
 * or -1. */
int traffic_flush(void);
