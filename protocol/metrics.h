/* The host's counters. None has a sandbox as a label, since those are unbounded. */
#pragma once

#include "protocol/resolver_link.h"

/* The daemon replies to "metrics" with its "version", and these words as the array "counters". */
struct metrics {
    uint64_t enforced, audited, unrestricted, quarantined, damaged, sandboxes_limit;
    uint64_t aborted, resolver_restarts, recorder_restarts;
    uint64_t events_dropped, forwards_dropped;
    struct verdict_counts kernel;
    struct dns_counters dns;
};

#define METRICS_WORDS (sizeof(struct metrics) / sizeof(uint64_t))

/* In the text format of Prometheus. The caller frees it. */
char *metrics_format(const struct metrics *metrics);
