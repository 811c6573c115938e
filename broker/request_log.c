#include "broker/request_log.h"

static struct request_ring unshared, *ring = &unshared;

void request_log_open(struct request_ring *shared)
{
    ring = shared;
}

void request_log_announce(void)
{
    if (memcmp(&ring->made, &ring->taken, sizeof(ring->made)) != 0)
        broker_tell(&(struct broker_message){.type = BROKER_HAS_REQUESTS}, NULL, 0);
}

static void store(const struct log_request *record)
{
    uint64_t waiting = ring->made.records - __atomic_load_n(&ring->taken.records, __ATOMIC_ACQUIRE);

    if (waiting >= REQUEST_SLOTS) {
        ring->made.unwritten++;
        return;
    }
    ring->slots[ring->made.records % REQUEST_SLOTS] = *record;
    __atomic_store_n(&ring->made.records, ring->made.records + 1, __ATOMIC_RELEASE);
    if (waiting == REQUEST_SLOTS / 2)
        request_log_announce();
}

/* Requests without a secret get only half of the places, so that they cannot crowd one out. */
static struct log_request *find_place(bool has_secret)
{
    for (size_t i = 0; i < OPEN_REQUEST_SLOTS / (has_secret ? 1 : 2); i++)
        if (!ring->open[i].at_ns)
            return &ring->open[i];
    return xcalloc(1, sizeof(struct log_request));
}

/* A flood of plain requests must not hide one that carries a secret, so each kind has its own. */
static bool take_allowance(bool has_secret)
{
    static struct {
        uint64_t second, used;
    } windows[2];

    if (windows[has_secret].second != broker.now_s)
        windows[has_secret].used = 0;
    windows[has_secret].second = broker.now_s;
    if (windows[has_secret].used++ < broker.events_per_second)
        return true;
    ring->made.over_limit++;
    return false;
}

struct log_request *request_log_begin(uint8_t loan)
{
    static uint64_t last_ns;

    if (!take_allowance(loan))
        return NULL;
    struct log_request *record = find_place(loan);
    uint64_t now_ns = boot_ns();

    ring->open_count++;
    /* A reader's cursor tells records apart by their microsecond. */
    last_ns = now_ns > last_ns + 1000 ? now_ns : last_ns + 1000;
    *record = (struct log_request){.at_ns = last_ns, .loan = loan};
    return record;
}

void request_log_follow(struct exchange *exchange, bool is_over)
{
    const struct side *server = &exchange->server;
    struct log_request *record = exchange->record;

    if (!record)
        return;
    if (server->has_head && !record->status)
        record->status = (uint16_t)server->head.status;
    /* What follows an upgrade or a CONNECT is no body, and may go on for days. */
    bool is_sent = exchange->client.has_ended || server->head.upgrades || !exchange->path;

    if (!is_over && !(server->has_head && is_sent))
        return;
    store(TAKE(exchange->record));
    ring->open_count--;
    if ((uintptr_t)record - (uintptr_t)ring->open < sizeof(ring->open))
        __atomic_store_n(&record->at_ns, 0, __ATOMIC_RELEASE);
    else
        free(record);
}
