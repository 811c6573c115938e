#include "broker/places.h"

#include "broker/budget.h"

static TAILQ_HEAD(, exchange) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static size_t taken;

static bool has_room(const struct exchange *exchange)
{
    return exchange->client.conn->placed == 0 ||
           (taken < budget.places && budget.pressure == PRESSURE_NONE);
}

static void give_place(struct exchange *exchange)
{
    exchange->place = PLACE_TAKEN;
    exchange->client.conn->placed++;
    taken++;
}

bool places_take(struct exchange *exchange)
{
    struct conn *conn = exchange->client.conn;

    if (conn->placed + conn->awaiting == 0 || (TAILQ_EMPTY(&waiting) && has_room(exchange))) {
        give_place(exchange);
        return true;
    }
    exchange->place = PLACE_AWAITED;
    conn->awaiting++;
    TAILQ_INSERT_TAIL(&waiting, exchange, of_waiting);
    return false;
}

struct exchange *places_next(void)
{
    struct exchange *first = TAILQ_FIRST(&waiting);

    if (!first || !has_room(first))
        return NULL;
    TAILQ_REMOVE(&waiting, first, of_waiting);
    first->client.conn->awaiting--;
    give_place(first);
    return first;
}

/* A connection's sides are listed newest first. */
static void move_oldest_to_front(const struct conn *conn)
{
    struct exchange *oldest = NULL;
    const struct side *side;

    LIST_FOREACH (side, &conn->sides, of_conn)
        oldest = side->exchange->place == PLACE_AWAITED ? side->exchange : oldest;
    if (!oldest)
        return;
    TAILQ_REMOVE(&waiting, oldest, of_waiting);
    TAILQ_INSERT_HEAD(&waiting, oldest, of_waiting);
}

void places_leave(struct exchange *exchange)
{
    struct conn *conn = exchange->client.conn;

    if (exchange->place == PLACE_AWAITED)
        TAILQ_REMOVE(&waiting, exchange, of_waiting);
    conn->awaiting -= exchange->place == PLACE_AWAITED;
    taken -= exchange->place == PLACE_TAKEN;
    conn->placed -= exchange->place == PLACE_TAKEN;
    exchange->place = PLACE_NOT_ASKED;
    if (conn->placed == 0 && conn->awaiting > 0 && !conn_is_closed(conn))
        move_oldest_to_front(conn);
}
