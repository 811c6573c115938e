#include "daemon/report/ring.h"

#include <bpf/libbpf.h>

#include "base/chain.h"
#include "daemon/report/events.h"
#include "daemon/sandbox/aborts.h"

/* More than the ring holds, so a drain ends even while sandboxes keep filling it. */
#define DRAIN_MAX 2048
#define EVENTS_PER_TURN 16 /* so that a request does not wait behind a flood */

static struct ring_buffer *ring;
static unsigned left;

static int on_event(void *arg UNUSED, void *data, size_t size)
{
    const struct kernel_event *from = data;
    struct sandbox *sandbox = size == sizeof(*from) ? sandbox_by_id(from->sandbox) : NULL;

    if (sandbox && from->asks_abort) {
        aborts_sweep_soon(sandbox);
    } else if (sandbox) {
        struct log_event event = {
            .verdict = from->verdict,
            .reason = from->reason,
            .protocol = from->protocol,
            .guard = from->guard,
            .has_addr = from->protocol || !addr_equal(&from->addr, &(struct addr){.words = {0}}),
            .is_opening = from->is_opening,
            .port = from->port,
            .pid = from->caller.pid,
            .addr = from->addr};

        memcpy(event.comm, from->caller.comm, sizeof(event.comm) - 1);
        name_unpack(&from->name, event.name);
        events_record(sandbox, &event);
    }
    return --left > 0 ? 0 : -EAGAIN;
}

void ring_drain(void)
{
    left = DRAIN_MAX;
    if (ring)
        ring_buffer__consume(ring);
}

static void on_ready(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    left = EVENTS_PER_TURN;
    ring_buffer__consume(ring);
}

int ring_start(struct error *error)
{
    ring = ring_buffer__new(postern.kernel.events, on_event, NULL, NULL);
    if (!ring)
        return fail_errno(error, -errno, "cannot map the kernel's events");
    daemon_watch(postern.kernel.events, on_ready, NULL);
    return 0;
}
