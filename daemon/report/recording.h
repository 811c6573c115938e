/* What the daemon keeps of each sandbox for the sake of the log. Zeroed, it is that of a new one.
 */
#pragma once

#include "base/bucket.h"

struct recording {
    struct bucket refusals, failures;
    uint64_t batch_count, batch_serial; /* its latest events in the queue, and the first of those */
    uint64_t dropped;                   /* events, by the daemon or the recorder */
    uint64_t drops_logged;              /* of those that were dropped anywhere */
    uint64_t traffic_stored;            /* the sum of its counts when they were last handed over */
};
