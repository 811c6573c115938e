/* A broker may write anything in its file, and at any time, so that is read and never mapped. */
#include "daemon/children/broker_requests.h"

#include <sys/param.h>

#include "daemon/children/broker_cgroup.h"
#include "daemon/report/events.h"
#include "protocol/broker_link.h"

#define PLACE_OF(member) ((off_t)offsetof(struct broker_file, requests.member))

static bool read_at(int file, void *to, size_t size, off_t place)
{
    return pread(file, to, size, place) == (ssize_t)size;
}

static void write_at(const struct sandbox *sandbox, int file, const void *from, size_t size,
                     off_t place)
{
    if (pwrite(file, from, size, place) < 0)
        say("%s: its requests may be logged twice: %s", sandbox->spec.name, strerror(errno));
}

static void take_ring(struct sandbox *sandbox, int file)
{
    struct request_counts made, taken;
    struct log_request request;
    uint64_t booted_ns = boot_time_ns();

    if (!read_at(file, &made, sizeof(made), PLACE_OF(made)) ||
        !read_at(file, &taken, sizeof(taken), PLACE_OF(taken)) ||
        memcmp(&made, &taken, sizeof(made)) == 0)
        return;
    for (uint64_t left = MIN(made.records - taken.records, REQUEST_SLOTS); left > 0; left--) {
        off_t slot = (off_t)((made.records - left) % REQUEST_SLOTS * sizeof(request));

        if (read_at(file, &request, sizeof(request), PLACE_OF(slots) + slot))
            events_record_request(sandbox, &request, booted_ns);
    }
    uint64_t unwritten = MIN(made.unwritten - taken.unwritten, UINT32_MAX);
    uint64_t over_limit = MIN(made.over_limit - taken.over_limit, UINT32_MAX);

    drops_add(&sandbox->recording.requests_dropped,
              (struct drops){over_limit + unwritten, unwritten});
    write_at(sandbox, file, &made, sizeof(made), PLACE_OF(taken));
    events_log_dropped_requests(sandbox);
}

void broker_requests_take(struct sandbox *sandbox)
{
    AUTO_FD int file = sandbox->broker ? broker_open_file(sandbox->config.id, false) : -1;

    if (file >= 0)
        take_ring(sandbox, file);
}

/* It may have been killed between storing a record and freeing its place. */
static bool is_stored(const struct request_ring *ring, const struct log_request *request)
{
    for (size_t i = 0; i < MIN(ring->made.records, REQUEST_SLOTS); i++)
        if (ring->slots[i].at_ns == request->at_ns)
            return true;
    return false;
}

/* Or a client could hide a request by leaving before its reply. */
static void take_open(struct sandbox *sandbox, int file)
{
    AUTO_FREE struct request_ring *ring = xcalloc(1, sizeof(*ring));
    uint64_t booted_ns = boot_time_ns();

    if (!read_at(file, ring, sizeof(*ring), PLACE_OF(made)))
        return;
    uint64_t lost = MIN(ring->open_count, UINT32_MAX);

    for (size_t i = 0; i < OPEN_REQUEST_SLOTS; i++) {
        if (!ring->open[i].at_ns)
            continue;
        lost -= lost > 0;
        if (!is_stored(ring, &ring->open[i]))
            events_record_request(sandbox, &ring->open[i], booted_ns);
        write_at(sandbox, file, &(uint64_t){0}, sizeof(uint64_t),
                 PLACE_OF(open) + (off_t)(i * sizeof(*ring->open)));
    }
    write_at(sandbox, file, &(uint64_t){0}, sizeof(uint64_t), PLACE_OF(open_count));
    drops_add(&sandbox->recording.requests_dropped, (struct drops){lost, lost});
    events_log_dropped_requests(sandbox);
}

void broker_requests_close(struct sandbox *sandbox)
{
    AUTO_FD int file = broker_open_file(sandbox->config.id, false);
    uint64_t open_count = 0;

    broker_cgroup_kill(sandbox->config.id);
    if (file < 0)
        return;
    if (read_at(file, &open_count, sizeof(open_count), PLACE_OF(open_count)) && open_count > 0)
        take_open(sandbox, file);
    take_ring(sandbox, file);
}
