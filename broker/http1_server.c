#include "broker/http1_server.h"

#include <sys/param.h>

#include "broker/http1_write.h"
#include "broker/reply.h"

/* Unless a server names its own time. Apache and Node close an idle connection after 5 seconds. */
#define KEPT_SECONDS 4

static struct side *side_of(const struct conn *conn)
{
    return conn_is_in_use(conn) ? LIST_FIRST(&conn->sides) : NULL;
}

static void end_reply(struct side *side, const struct reply_input *rest)
{
    struct conn *conn = side->conn, *client = side->peer->conn;
    struct reply *reply = conn->context;

    if (!reply->switches) {
        /* A server that sends more than was asked for must not answer the next request with it. */
        reply->keeps_open &= rest->len == 0;
        side_got_end(side);
        return;
    }
    conn_hold(conn, rest->at, rest->len);
    if (client && !conn_is_closed(client) && side->peer->has_ended)
        client->client->hooks->on_switch(side->exchange);
    else
        conn_abort(conn, ECONNABORTED);
}

static bool is_unasked_upgrade(const struct side *side)
{
    return side->head.upgrades && !(side->peer->head.upgrades && head_names_websocket(&side->head));
}

static void on_data(struct conn *conn, const char *data, size_t len)
{
    struct reply_input input = {data, len, 0};
    struct side *side = side_of(conn);

    if (!side)
        conn_finish(conn);
    else if (side->has_ended)
        ((struct reply *)conn->context)->keeps_open = false;
    while ((side = side_of(conn)) && !side->has_ended) {
        enum reply_event event =
            reply_read(conn->context, side->has_head ? &side->trailers : &side->head, &input);

        side->exchange->has_heard = true;
        if (event == REPLY_IS_BAD || (event == REPLY_HAS_HEAD && is_unasked_upgrade(side))) {
            conn_abort(conn, EBADMSG);
        } else if (event == REPLY_HAS_HEAD) {
            side_got_head(side);
        } else if (event == REPLY_HAS_DATA) {
            side_got_data(side, input.at - input.data_len, input.data_len);
        } else {
            if (event == REPLY_HAS_ENDED)
                end_reply(side, &input);
            return;
        }
    }
}

static void end_if_over(struct side *side)
{
    struct conn *conn = side->conn;
    const struct reply *reply = conn->context;
    bool is_whole = side->is_sent && side->has_ended;

    if (!is_whole && side_is_abandoned(side)) {
        conn_abort(conn, ECONNABORTED);
        return;
    }
    if (!is_whole && !(side->has_ended && conn->input != INPUT_OPEN))
        return;
    /* The deadline passes within a second after this, which is still before the server's. */
    unsigned seconds =
        reply->idle_seconds ? MIN(reply->idle_seconds, IDLE_SECONDS) : KEPT_SECONDS + 1;

    conn->has_served = true;
    conn_allow_seconds(conn, MAX(seconds, 3) - 2);
    if (!is_whole || !reply->keeps_open || conn->state != CONN_OPEN || seconds < 3)
        conn_finish(conn);
    side_leave(side, false);
}

static void on_end(struct conn *conn)
{
    struct reply *reply = conn->context;
    struct side *side = side_of(conn);

    /* To clients, the end of the connection also ends a head or trailers, after a whole line. */
    if (side && reply->line.len == 0 && !conn->is_ragged &&
        (reply->step == REPLY_AT_FIELDS || reply->step == REPLY_AT_TRAILERS))
        on_data(conn, "\n", 1);
    reply->keeps_open = false;
    if (!(side = side_of(conn))) {
        conn_finish(conn);
    } else if (side->has_ended) {
        end_if_over(side);
    } else if (reply->step == REPLY_AT_REST) {
        side->is_ragged = conn->is_ragged;
        /* A client of HTTP/1 is shown the same end, and judges it for itself. */
        if (side->is_ragged && conn->client->speaks_http2)
            client_report(conn->client, REASON_SERVER_FAILED, CAUSE_CUT);
        side_got_end(side);
    } else {
        conn_abort(conn, ECONNRESET);
    }
}

static void send_head(struct side *side)
{
    struct reply *reply = side->conn->context;
    const char *method = exchange_method(side->exchange);

    reply_clear(reply);
    reply->is_for_head = strcmp(method, "HEAD") == 0;
    reply->is_for_connect = !side->exchange->path;
    side->sent_from = side->conn->written;
    conn_allow_seconds(side->conn, 0);
    http1_write_request(side);
}

static void on_free(struct conn *conn)
{
    reply_clear(conn->context);
}

const struct handler http1_server_handler = {
    .on_data = on_data,
    .on_end = on_end,
    .on_free = on_free,
    .send_head = send_head,
    .send_data = http1_write_data,
    .send_end = http1_write_end,
    .set_flow = side_pause_conn,
    .end_if_over = end_if_over,
};

void http1_server_begin(struct conn *conn)
{
    conn_set_handler(conn, &http1_server_handler, xcalloc(1, sizeof(struct reply)));
    conn_allow_seconds(conn, KEPT_SECONDS);
}
