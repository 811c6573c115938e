#include "resolver/uplink.h"

#include <event2/buffer.h>

#define OWED_MAX (1U << 20)

static struct evbuffer *owed; /* serials */
static struct event *writable;

bool uplink_try(const struct link_message *message)
{
    return send(LINK_FD, message, sizeof(*message), MSG_DONTWAIT | MSG_NOSIGNAL) ==
           (ssize_t)sizeof(*message);
}

static void send_owed(int fd, short what, void *context)
{
    struct link_message done = {.type = LINK_DONE};

    (void)fd, (void)what, (void)context;
    while (evbuffer_copyout(owed, &done.serial, sizeof(done.serial)) > 0) {
        if (!uplink_try(&done)) {
            event_add(writable, NULL);
            return;
        }
        evbuffer_drain(owed, sizeof(done.serial));
    }
}

void uplink_done(uint32_t serial)
{
    if (!serial)
        return;
    if (!owed) {
        owed = must(evbuffer_new());
        writable = must(event_new(resolver.loop, LINK_FD, EV_WRITE, send_owed, NULL));
        event_priority_set(writable, PRIORITY_LINK);
    }
    if (evbuffer_get_length(owed) >= OWED_MAX * sizeof(serial) ||
        evbuffer_add(owed, &serial, sizeof(serial)) < 0) {
        say("resolver: the daemon does not read its answers");
        exit(STATUS_FAILED);
    }
    send_owed(LINK_FD, 0, NULL);
}
