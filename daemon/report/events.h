/* A sandbox's events, on their way to the recorder. */
#pragma once

#include "daemon/registry.h"
#include "protocol/event.h"

/* Notes that a sandbox starts, so that `log` and `learn` know it even if it has no event. */
void events_begin(const struct sandbox *sandbox);
/* Logs one event, within the sandbox's allowance. */
void events_record(struct sandbox *sandbox, const struct log_event *event);
/* The same for a request that its broker has allowed, which may be the sandbox's own bytes. */
void events_record_request(struct sandbox *sandbox, const struct log_request *request,
                           uint64_t booted_ns);
/* Tells the log of those that were dropped. events_log_drops() does this too. */
void events_log_dropped_requests(struct sandbox *sandbox);
/* Wherever they were dropped: in the kernel, the resolver, the daemon or the recorder. */
uint64_t events_dropped(const struct sandbox *sandbox);
/* Tells the log of drops that it does not know of yet. */
void events_log_drops(struct sandbox *sandbox);
