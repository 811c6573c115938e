#include "broker/exchange.h"

#include "broker/budget.h"
#include "broker/places.h"
#include "broker/request_log.h"

#define INTERIM_MAX 16
#define UNSENT_WEIGHT 16
/* Past these in all bodies, none is kept to be sent again; and held ones come one at a time. */
#define COPIES_MAX (16U << 20)
#define BODIES_MAX (32U << 20)

TAILQ_HEAD(exchanges, exchange);
static struct exchanges all = TAILQ_HEAD_INITIALIZER(all), held = TAILQ_HEAD_INITIALIZER(held),
                        ended = TAILQ_HEAD_INITIALIZER(ended);
static size_t body_bytes;
static bool has_paused_holders;

static bool is_clients(const struct side *side)
{
    return side == &side->exchange->client;
}

static void link_to(struct side *side, struct conn *conn)
{
    side->conn = conn;
    conn->side_count++;
    LIST_INSERT_HEAD(&conn->sides, side, of_conn);
}

struct exchange *exchange_new(struct conn *client)
{
    struct exchange *exchange = xreallocarray(NULL, 1, sizeof(*exchange));

    *exchange = (struct exchange){.client = {.exchange = exchange, .peer = &exchange->server},
                                  .server = {.exchange = exchange, .peer = &exchange->client},
                                  .has_whole_body = true};
    TAILQ_INSERT_TAIL(&all, exchange, of_all);
    link_to(&exchange->client, client);
    return exchange;
}

const char *exchange_method(const struct exchange *exchange)
{
    const struct head *head = &exchange->client.head;

    return head->text && head->part_at > head->method_at ? head->text + head->method_at : "";
}

const char *exchange_authority(const struct exchange *exchange, const struct client *client,
                               char text[AUTHORITY_SIZE])
{
    char buffer[NAME_LEN_MAX + 1], digits[NUMBER_SIZE];
    char *end = stpcpy(text, target_host(&client->target, buffer));

    if (exchange->shows_port)
        stpcpy(stpcpy(end, ":"), number_text(client->target.port, 10, digits));
    return text;
}

/* ---- Passing on ---- */

void side_pause_conn(struct side *side, bool may_receive)
{
    conn_pause(side->conn, !may_receive);
}

static bool is_open(const struct side *side)
{
    return side->conn && !conn_is_closed(side->conn);
}

static void end_if_over(struct side *side)
{
    if (is_open(side))
        side->conn->handler->end_if_over(side);
}

static bool is_full(const struct side *sink)
{
    return sink->pending.len > BUFFER_HIGH_BYTES || conn_is_congested(sink->conn);
}

static void pass_head(void *source)
{
    struct side *sink = ((struct side *)source)->peer;

    sink->has_sent_head = sink->peer->has_head;
    if (is_open(sink))
        sink->conn->handler->send_head(sink);
}

static void pass_data(void *source, const char *data, size_t len)
{
    struct side *sink = ((struct side *)source)->peer;

    if (is_open(sink))
        sink->conn->handler->send_data(sink, data, len);
}

static void pass_end(struct side *source, const struct head *trailers)
{
    struct side *sink = source->peer;

    source->ending = trailers;
    if (is_open(sink) && sink->conn->handler->send_end)
        sink->conn->handler->send_end(sink);
}

static bool has_no_room(void *source)
{
    const struct side *sink = ((struct side *)source)->peer;

    return !is_open(sink) || is_full(sink);
}

struct screen *exchange_screen(struct exchange *exchange)
{
    static const struct outlet outlet = {pass_head, pass_data, has_no_room};
    struct screen *screen = exchange->screen = xreallocarray(NULL, 1, sizeof(*screen));

    *screen = (struct screen){.outlet = &outlet, .context = &exchange->server};
    return screen;
}

static struct screen *screen_of(const struct side *side)
{
    return is_clients(side) ? NULL : side->exchange->screen;
}

/* Passes on what its screen has room for by now, and perhaps the end. */
static void move_screen_on(struct side *source, struct screen *screen)
{
    static const struct head none;
    struct side *sink = source->peer;

    if (!source->has_head || source->ending || !is_open(sink))
        return;
    enum screen_state state = screen_go_on(screen, source->has_ended ? &source->trailers : NULL);

    if (state == SCREEN_HAS_FAILED || screen->mode == SCREEN_REFUSES)
        client_report(sink->conn->client, REASON_UNREADABLE_REPLY, CAUSE_NONE);
    if (state == SCREEN_HAS_FAILED) {
        exchange_cancel(source->exchange);
    } else if (state == SCREEN_IS_DONE) {
        pass_end(source, screen->mode == SCREEN_REFUSES ? &none : &source->trailers);
        end_if_over(sink);
    }
}

bool exchanges_are_clogged(void)
{
    return body_bytes > BODIES_MAX;
}

/* Whether a request's body must wait, while no server takes it. One that is dropped need not. */
static bool body_waits(const struct exchange *exchange)
{
    bool waits = exchanges_are_clogged() && exchange != TAILQ_FIRST(&held);

    has_paused_holders |= exchange->is_held && waits;
    return exchange->is_held ? waits : exchange->has_whole_body;
}

void side_update_flow(struct side *source)
{
    struct side *sink = source->peer;

    if (screen_of(source))
        move_screen_on(source, screen_of(source));
    bool waits = is_open(sink) && !source->ending && is_full(sink);

    if (waits)
        sink->conn->has_waiters = true;
    if (is_clients(source) && !source->exchange->is_sending)
        waits = body_waits(source->exchange);
    if (is_open(source) && source->conn->handler->set_flow)
        source->conn->handler->set_flow(source, !waits || source->has_ended);
}

static void drop_body(struct exchange *exchange)
{
    body_bytes -= exchange->body.len;
    queue_free(&exchange->body);
    exchange->has_whole_body = false;
}

/* Unless it is worth keeping, to be sent again. */
static void drop_sent_body(struct exchange *exchange)
{
    if (exchange->body.len > KEPT_BODY_MAX || (exchange->body.len > 0 && body_bytes > COPIES_MAX))
        drop_body(exchange);
}

void exchanges_resume(struct conn *conn)
{
    conn->has_waiters = false;
    for (struct side *side = LIST_FIRST(&conn->sides), *next; side; side = next) {
        next = LIST_NEXT(side, of_conn);
        side_update_flow(side->peer);
    }
}

void side_got_head(struct side *side)
{
    side->has_head = is_clients(side) || side->head.status >= 200 || side->head.upgrades;
    if (is_clients(side)) {
        side->conn->client->hooks->on_request(side->exchange);
        if (side->head.has_body)
            side_update_flow(side);
        return;
    }
    request_log_follow(side->exchange, false);
    if (side->has_head && side->exchange->is_sending)
        drop_body(side->exchange);
    bool passes = side->has_head || side->exchange->interim_count++ < INTERIM_MAX;

    if (passes && screen_of(side))
        screen_take_head(screen_of(side), &side->head, side->has_head);
    else if (passes)
        pass_head(side);
    if (!side->has_head)
        head_clear(&side->head);
}

void exchange_hold(struct exchange *exchange)
{
    exchange->is_held = true;
    TAILQ_INSERT_TAIL(&held, exchange, of_held);
}

static void stop_holding(struct exchange *exchange)
{
    if (exchange->is_held)
        TAILQ_REMOVE(&held, exchange, of_held);
    exchange->is_held = false;
}

static void give_to_gate(struct exchange *exchange, bool is_whole)
{
    stop_holding(exchange);
    if (!exchange->is_cancelled)
        exchange->client.conn->client->hooks->on_body(exchange, is_whole);
}

static void take_body(struct exchange *exchange, const char *data, size_t len)
{
    if (exchange->has_whole_body) {
        queue_add(&exchange->body, data, len);
        body_bytes += len;
    }
    if (exchange->is_sending) {
        if (exchange->record)
            exchange->record->sent += len;
        drop_sent_body(exchange);
        pass_data(&exchange->client, data, len);
    } else if (exchange->is_held && exchange->body.len > KEPT_BODY_MAX) {
        give_to_gate(exchange, false);
    }
}

void side_got_data(struct side *side, const char *data, size_t len)
{
    if (is_clients(side))
        take_body(side->exchange, data, len);
    else if (screen_of(side))
        screen_take_data(screen_of(side), data, len);
    else
        pass_data(side, data, len);
    side_update_flow(side);
}

void side_got_end(struct side *side)
{
    if (is_clients(side) && side->trailers.fields.count > 0 &&
        !side->conn->client->hooks->takes_trailers(side->exchange))
        exchange_cancel(side->exchange);
    if (side->exchange->is_held)
        give_to_gate(side->exchange, true);
    side->has_ended = true;
    request_log_follow(side->exchange, false);
    if (!screen_of(side))
        pass_end(side, &side->trailers);
    side_update_flow(side);
    end_if_over(side);
    end_if_over(side->peer);
}

void exchange_join(struct exchange *exchange, struct conn *server)
{
    struct side *side = &exchange->server;

    link_to(side, server);
    queue_free(&side->pending);
    side->is_sent = exchange->is_unseen = exchange->has_heard = false;
    side->sent_from = NOT_SENT;
    exchange->reset_code = 0;
}

void exchange_send(struct exchange *exchange)
{
    struct side *side = &exchange->server;
    const struct handler *handler = side->conn->handler;

    exchange->is_sending = true;
    if (exchange->record)
        exchange->record->sent = exchange->body.len;
    if (handler->send_head)
        handler->send_head(side);
    if (exchange->body.len > 0 && is_open(side))
        handler->send_data(side, queue_bytes(&exchange->body), exchange->body.len);
    if (handler->send_head)
        drop_sent_body(exchange);
    else
        drop_body(exchange); /* a relay is never repeated */
    if (exchange->client.ending && is_open(side))
        handler->send_end(side);
    side_update_flow(&exchange->client);
}

/* ---- Ending ---- */

bool side_is_abandoned(const struct side *side)
{
    const struct side *peer = side->peer;

    /* Until the gate has seen a request, it has no server yet. */
    if (is_clients(side))
        return side->exchange->is_cancelled ||
               (side->has_head && !side->exchange->is_held &&
                side->exchange->place != PLACE_AWAITED && !peer->conn && !peer->has_ended);
    return side->exchange->is_cancelled || (!peer->conn && !(peer->has_ended && side->has_ended));
}

void side_unlink(struct side *side)
{
    struct conn *conn = must(side->conn);

    if (is_clients(side))
        places_leave(side->exchange);
    else
        side->exchange->is_sending = false;
    LIST_REMOVE(side, of_conn);
    conn->side_count--;
    side->conn = NULL;
}

void side_leave(struct side *side, bool was_unseen)
{
    struct exchange *exchange = side->exchange;
    struct conn *conn = must(side->conn);
    struct side *peer = side->peer;

    side_unlink(side);
    if (!peer->conn) {
        stop_holding(exchange);
        TAILQ_REMOVE(&all, exchange, of_all);
        TAILQ_INSERT_TAIL(&ended, exchange, of_all);
        return;
    }
    if (!is_clients(side) && !side->has_ended && !side->ending && !exchange->is_cancelled &&
        is_open(peer)) {
        /* A server that had ended its direction before the request came has not taken it. */
        exchange->is_unseen =
            !side->has_head && (was_unseen || conn->taken_at_end <= side->sent_from);
        peer->conn->client->hooks->on_lost(exchange, conn);
    }
    if (peer->conn)
        side_update_flow(peer);
    end_if_over(peer);
}

void exchange_cancel(struct exchange *exchange)
{
    exchange->is_cancelled = true;
    end_if_over(&exchange->server);
    end_if_over(&exchange->client);
}

void exchange_answer(struct exchange *exchange, unsigned status, const char *text)
{
    struct side *server = &exchange->server;

    if (server->conn || server->has_head) {
        exchange_cancel(exchange);
        return;
    }
    exchange->client.has_head = exchange->is_answered = true;
    stop_holding(exchange);
    drop_body(exchange);
    screen_free(TAKE(exchange->screen));
    head_clear(&server->trailers); /* no screen has seen those of a reply that broke off */
    head_make_answer(&server->head, status, strlen(text));
    server->head.has_body = strcmp(exchange_method(exchange), "HEAD") != 0;
    side_got_head(server);
    if (server->head.has_body)
        side_got_data(server, text, strlen(text));
    side_got_end(server);
}

void exchanges_leave(struct conn *conn)
{
    while (!LIST_EMPTY(&conn->sides))
        side_leave(LIST_FIRST(&conn->sides), false);
}

static void side_free(struct side *side)
{
    head_clear(&side->head);
    head_clear(&side->trailers);
    queue_free(&side->pending);
    budget_narrow(side->extra_window);
}

static void resume_holders(void)
{
    struct exchange *exchange = TAILQ_FIRST(&held);

    has_paused_holders = exchange && exchanges_are_clogged();
    for (; exchange; exchange = has_paused_holders ? NULL : TAILQ_NEXT(exchange, of_held))
        side_update_flow(&exchange->client);
}

void exchanges_settle(void)
{
    for (struct exchange *exchange; (exchange = TAILQ_FIRST(&ended));) {
        TAILQ_REMOVE(&ended, exchange, of_all);
        request_log_follow(exchange, true);
        drop_body(exchange);
        screen_free(exchange->screen);
        side_free(&exchange->client);
        side_free(&exchange->server);
        free(exchange);
    }
    if (has_paused_holders)
        resume_holders();
}

static size_t weight_of(const struct side *side)
{
    return side->head.size + side->trailers.size + side->pending.size +
           (side->conn ? (side->conn->out.size + side->conn->queued) / side->conn->side_count : 0);
}

bool exchanges_end_heaviest(void)
{
    struct exchange *exchange, *heaviest = NULL;
    size_t most = 0;

    TAILQ_FOREACH (exchange, &all, of_all) {
        size_t weight = weight_of(&exchange->client) + weight_of(&exchange->server) +
                        exchange->body.size + screen_weight(exchange->screen);

        /* One that no server has seen loses nothing, as its client can send it again. */
        weight *= exchange->place == PLACE_TAKEN ? 1 : UNSENT_WEIGHT;
        if (weight >= most && !exchange->is_cancelled && is_open(&exchange->client)) {
            most = weight;
            heaviest = exchange;
        }
    }
    if (!heaviest)
        return false;
    client_report(heaviest->client.conn->client, REASON_BROKER_LIMIT, CAUSE_MEMORY);
    heaviest->is_unseen = heaviest->place != PLACE_TAKEN && !heaviest->is_answered;
    exchange_cancel(heaviest);
    return true;
}
