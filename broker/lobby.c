#include "broker/lobby.h"

#include "broker/budget.h"
#include "broker/intake.h"
#include "broker/kernel.h"

#define ACCEPTS_AT_ONCE 16
/* A note that nobody took must not let a stranger in, who later has the same port. */
#define WAITING_SECONDS_MAX 600
#define PATIENT_SECONDS 15 /* with nobody accepted, before the log says so */

static struct listener {
    struct event *event; /* it is not watched while it has arrivals */
    bool has_arrivals;
} listeners[BROKER_LISTENERS];
static size_t listener_count;
static uint64_t crowded_until_s, resting_until_s, patient_until_s;

static void on_arrival(int fd UNUSED, short what UNUSED, void *listener)
{
    ((struct listener *)listener)->has_arrivals = true;
}

void lobby_listen(int fd)
{
    struct listener *listener = &listeners[listener_count++];

    listener->event = must(event_new(broker.loop, fd, EV_READ, on_arrival, listener));
    event_add(listener->event, NULL);
}

static bool has_room(void)
{
    return intake_count() == 0 ||
           (intake_count() < budget.clients && budget.pressure < PRESSURE_FULL);
}

/* Returns whether there may be another. */
static bool accept_one(int listener)
{
    struct sockaddr_storage from;
    struct broker_note note = {0};
    struct endpoint peer;
    AUTO_FD int fd = accept4(listener, (struct sockaddr *)&from, &(socklen_t){sizeof(from)},
                             SOCK_NONBLOCK | SOCK_CLOEXEC);

    /* Where the host itself is short of something, trying again at once would only spin. */
    if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED)
        resting_until_s = broker.now_s + 1;
    if (fd < 0)
        return false;
    if (endpoint_from_sockaddr((struct sockaddr *)&from, &peer) || !kernel_take_note(&peer, &note))
        return true;
    struct target destination = {.addr = note.addr, .port = note.port};
    uint64_t waited_s = (boot_ns() - note.at_ns) / NS_PER_S;

    name_unpack(&note.name, destination.name);
    struct client *client = intake_take(take_fd(&fd), &destination);

    client->known_s -= waited_s;
    if (waited_s >= WAITING_SECONDS_MAX) {
        client_report(client, REASON_BROKER_LIMIT, CAUSE_WAITED);
        conn_abort(client->conn, ECONNABORTED);
    }
    return true;
}

static void note_crowd(void)
{
    crowded_until_s = broker.now_s + 2;
    if (patient_until_s > broker.now_s)
        return;
    if (patient_until_s)
        broker_report(&(struct log_event){
            .verdict = EVENT_FAIL, .reason = REASON_BROKER_LIMIT, .cause = CAUSE_FULL});
    patient_until_s = broker.now_s + PATIENT_SECONDS;
}

/* The two take turns at going first, or one family could keep the other waiting for good. */
void lobby_admit(void)
{
    static size_t next;

    for (size_t first = next, i = 0; i < listener_count && broker.now_s >= resting_until_s; i++) {
        struct listener *listener = &listeners[(first + i) % listener_count];

        if (!listener->has_arrivals)
            continue;
        if (!has_room()) {
            note_crowd();
            continue;
        }
        for (int accepted = 0; accepted < ACCEPTS_AT_ONCE && has_room(); accepted++)
            if (!accept_one(event_get_fd(listener->event)))
                break;
        patient_until_s = 0;
        listener->has_arrivals = false;
        event_add(listener->event, NULL);
        next = first + i + 1;
    }
    broker.is_crowded = broker.now_s < crowded_until_s;
}
