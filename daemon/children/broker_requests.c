#include "daemon/children/broker_requests.h"

#include <sys/param.h>

#include "daemon/children/broker_cgroup.h"
#include "daemon/report/events.h"
#include "protocol/broker_link.h"

#define PLACE_OF(member) ((off_t)offsetof(struct broker_file, requests.member))

/* The broker may write anything there, and at any time, so the file is read and never mapped. */
void broker_requests_take(struct sandbox *sandbox)
{
    AUTO_FD int file = sandbox->broker ? broker_open_file(sandbox->config.id) : -1;
    struct request_counts made, taken;
    struct log_request request;
    uint64_t booted_ns = boot_time_ns();

    if (file < 0 || pread(file, &made, sizeof(made), PLACE_OF(made)) != sizeof(made) ||
        pread(file, &taken, sizeof(taken), PLACE_OF(taken)) != sizeof(taken) ||
        memcmp(&made, &taken, sizeof(made)) == 0)
        return;
    for (uint64_t left = MIN(made.records - taken.records, REQUEST_SLOTS); left > 0; left--) {
        off_t slot = (off_t)((made.records - left) % REQUEST_SLOTS * sizeof(request));

        if (pread(file, &request, sizeof(request), PLACE_OF(slots) + slot) == sizeof(request))
            events_record_request(sandbox, &request, booted_ns + MIN(request.at_ns, boot_ns()));
    }
    uint64_t unwritten = MIN(made.unwritten - taken.unwritten, UINT32_MAX);

    drops_add(
        &sandbox->recording.requests_dropped,
        (struct drops){MIN(made.over_limit - taken.over_limit, UINT32_MAX) + unwritten, unwritten});
    if (pwrite(file, &made, sizeof(made), PLACE_OF(taken)) < 0)
        say("%s: its requests may be logged twice: %s", sandbox->spec.name, strerror(errno));
    events_log_dropped_requests(sandbox);
}
