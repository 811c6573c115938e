#include "broker/tunnel.h"

static void on_data(struct conn *conn, const char *data, size_t len)
{
    if (!LIST_EMPTY(&conn->sides))
        side_got_data(LIST_FIRST(&conn->sides), data, len);
}

static void on_end(struct conn *conn)
{
    if (!LIST_EMPTY(&conn->sides))
        side_got_end(LIST_FIRST(&conn->sides));
}

static void on_flush(struct conn *conn)
{
    if (conn->is_holding)
        conn_release(conn);
}

static void send_data(struct side *side, const char *data, size_t len)
{
    conn_write(side->conn, data, len);
}

static void send_end(struct side *side)
{
    conn_shut(side->conn, side->peer->conn && side->peer->conn->is_ragged);
    side->is_sent = true;
}

static void end_if_over(struct side *side)
{
    if (side_is_abandoned(side)) {
        conn_abort(side->conn, ECONNABORTED);
    } else if (side->is_sent && (side->has_ended || !side->peer->conn)) {
        conn_finish(side->conn);
        side_leave(side, false);
    }
}

const struct handler tunnel_handler = {
    .on_data = on_data,
    .on_end = on_end,
    .on_flush = on_flush,
    .send_data = send_data,
    .send_end = send_end,
    .set_flow = side_pause_conn,
    .end_if_over = end_if_over,
};

void tunnel_begin(struct exchange *exchange)
{
    struct side *sides[] = {&exchange->client, &exchange->server};

    for (size_t i = 0; i < COUNT(sides); i++) {
        struct conn *conn = sides[i]->conn;

        sides[i]->has_ended = sides[i]->is_sent = false;
        sides[i]->ending = NULL;
        conn_set_handler(conn, &tunnel_handler, NULL);
        conn->is_retired = true;
        conn->deadline_s = 0;
        if (conn->input == INPUT_ENDED) /* the tunnel must be told too */
            conn->input = INPUT_END_HELD;
        conn_touch(conn);
    }
}
