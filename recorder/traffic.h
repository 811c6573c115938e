/* The kernel's rows of traffic, on their way to the log. Both return whether they were stored. */
#pragma once

#include "recorder/eventlog.h"

/* `file` is that of RECORDER_TRAFFIC. */
bool traffic_store(const struct event_source *source, int file);
/* For a sandbox that has ended. Its policy is read only if it has had traffic. */
bool traffic_close(struct event_source *source, int file, uint64_t policy_serial, int policy);
