/* What the daemon keeps of each sandbox for the sake of the log. Zeroed, it is that of a new one.
 */
#pragma once

#include "base/bucket.h"
#include "protocol/recorder_link.h"

struct recording {
    struct bucket refusals, failures;
    uint64_t batch_count, batch_serial; /* its latest events in the queue, and the first of those */
    struct bucket requests[2];          /* without a secret, and with one */
    struct drops dropped;               /* events, by the daemon or the recorder */
    struct drops drops_logged;          /* of those that were dropped anywhere */
    struct drops requests_dropped;      /* those that the log has yet to be told of */
    uint64_t traffic_stored;            /* the sum of its counts when they were last handed over */
};
