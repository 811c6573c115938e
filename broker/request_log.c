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

static void store(struct log_request *record)
{
    static uint64_t last_ns;
    uint64_t waiting = ring->made.records - __atomic_load_n(&ring->taken.records, __ATOMIC_ACQUIRE);
    uint64_t now_ns = boot_ns();

    if (waiting >= REQUEST_SLOTS) {
        ring->made.unwritten++;
        return;
    }
    /* A reader's cursor tells records apart by their microsecond. */
    record->at_ns = last_ns = now_ns > last_ns + 1000 ? now_ns : last_ns + 1000;
    ring->slots[ring->made.records % REQUEST_SLOTS] = *record;
    __atomic_store_n(&ring->made.records, ring->made.records + 1, __ATOMIC_RELEASE);
    if (waiting == REQUEST_SLOTS / 2)
        request_log_announce();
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

void request_log_begin(struct exchange *exchange)
{
    const struct target *target = &exchange->client.conn->client->target;
    uint8_t loan = exchange->screen ? exchange->screen->loan : 0;

    if (!take_allowance(loan))
        return;
    struct log_request *record = exchange->record = xcalloc(1, sizeof(*record));
    const char *path = exchange->path;

    *record = (struct log_request){.loan = loan, .port = target->port, .addr = target->addr};
    memcpy(record->name, target->name, sizeof(record->name));
    text_copy(record->method, sizeof(record->method), exchange_method(exchange));
    if (path)
        exchange_copy_path(exchange, record->path, sizeof(record->path));
}

void request_log_follow(struct exchange *exchange, bool is_over)
{
    const struct side *server = &exchange->server;

    if (!exchange->record)
        return;
    if (server->has_head && !exchange->record->status)
        exchange->record->status = (uint16_t)server->head.status;
    /* What follows an upgrade or a CONNECT is no body, and may go on for days. */
    bool is_sent = exchange->client.has_ended || server->head.upgrades || !exchange->path;

    if (!is_over && !(server->has_head && is_sent))
        return;
    AUTO_FREE struct log_request *record = TAKE(exchange->record);

    record->sent = exchange->body_len;
    store(record);
}
