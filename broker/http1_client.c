#include "broker/http1_client.h"

#include <llhttp.h>
#include <nghttp2/nghttp2.h>

#include "broker/http1_server.h"
#include "broker/http1_write.h"

struct http1 {
    llhttp_t parser;
    struct conn *conn;
    struct side *side; /* the exchange that is under way, or NULL */
    uint32_t name_at;
    bool has_method;
    bool is_old;     /* the client speaks HTTP/1.0 */
    bool stays_open; /* after this exchange */
};

static struct head *head_of(struct http1 *state)
{
    return state->side->has_head ? &state->side->trailers : &state->side->head;
}

static bool is_connect(const struct side *side)
{
    return strcmp(exchange_method(side->exchange), "CONNECT") == 0;
}

/* ---- Reading ---- */

static int on_text(llhttp_t *parser, const char *data, size_t len)
{
    return head_extend(head_of(parser->data), data, len) ? 0 : -1;
}

static int on_target_complete(llhttp_t *parser)
{
    struct head *head = head_of(parser->data);
    uint32_t at = head->target_at = head_end_part(head);

    return nghttp2_check_header_value((const uint8_t *)head->text + at, head->len - 1 - at) ? 0
                                                                                            : -1;
}

static int on_name_complete(llhttp_t *parser)
{
    struct http1 *state = parser->data;

    state->name_at = head_end_part(head_of(state));
    return 0;
}

static int on_value_complete(llhttp_t *parser)
{
    struct http1 *state = parser->data;

    return head_add_field(head_of(state), state->name_at) ? 0 : -1;
}

static int on_headers_complete(llhttp_t *parser)
{
    struct http1 *state = parser->data;
    struct side *side = state->side;
    struct head *head = &side->head;
    bool is_chunked = parser->flags & F_CHUNKED;

    state->is_old = parser->http_minor == 0;
    if (parser->http_major != 1 || !head_read_framing(head) || (state->is_old && is_chunked))
        return -1;
    bool has_body = head->has_body = is_chunked || head->length > 0;

    head->upgrades = parser->upgrade && head_names_websocket(head) && !has_body && !state->is_old &&
                     strcmp(exchange_method(side->exchange), "GET") == 0;
    conn_allow_seconds(state->conn, 0);
    /* Only the broker decides where a tunnel starts. */
    parser->upgrade = false;
    parser->flags |= has_body ? 0 : F_SKIPBODY;
    state->stays_open = llhttp_should_keep_alive(parser);
    side_got_head(side);
    return conn_is_closed(state->conn) || !state->side ? -1 : !has_body;
}

static int on_body(llhttp_t *parser, const char *data, size_t len)
{
    struct http1 *state = parser->data;

    side_got_data(state->side, data, len);
    return conn_is_closed(state->conn) || !state->side ? -1 : 0;
}

static int on_message_complete(llhttp_t *parser UNUSED)
{
    return HPE_PAUSED;
}

static void refuse(struct http1 *state)
{
    struct conn *conn = state->conn;
    struct side *side = state->side;

    if (!conn_is_in_use(conn))
        return;
    if (side)
        client_report(conn->client, REASON_BAD_REQUEST, CAUSE_NONE);
    state->stays_open = false;
    if (!side || side->has_head) {
        conn_abort(conn, EBADMSG);
        return;
    }
    exchange_answer(side->exchange, 403,
                    "postern: bad-request: it is malformed, its framing is ambiguous, or its head "
                    "has more than 64 KiB or 256 fields\n");
}

/*
 * llhttp knows a fixed list of methods, so it is given a stand-in, and the gate checks the real
 * one. Returns how many bytes it took, or -1.
 */
static ssize_t read_method(struct http1 *state, const char *data, size_t len)
{
    size_t start = 0;

    while (!state->side && start < len && (data[start] == '\r' || data[start] == '\n'))
        start++;
    if (start == len)
        return (ssize_t)len;
    if (!state->side) {
        state->side = &exchange_new(state->conn)->client;
        state->is_old = false;
        conn_allow_seconds(state->conn, OPENING_SECONDS);
    }
    struct head *head = &state->side->head;
    const char *space = memchr(data + start, ' ', len - start);
    size_t end = space ? (size_t)(space - data) : len;

    if (!head_extend(head, data + start, end - start) ||
        !nghttp2_check_method((const uint8_t *)head->text, head->len))
        return -1;
    if (!space)
        return (ssize_t)len;
    head->method_at = head_end_part(head);
    state->has_method = true;
    const char *stand_in = is_connect(state->side) ? "CONNECT" : "PUT";

    return llhttp_execute(&state->parser, stand_in, strlen(stand_in)) == HPE_OK ? (ssize_t)end : -1;
}

static void on_data(struct conn *conn, const char *data, size_t len)
{
    struct http1 *state = conn->context;
    ssize_t taken = state->has_method ? 0 : read_method(state, data, len);
    llhttp_errno_t result = taken < 0 ? HPE_INVALID_METHOD
                            : state->has_method
                                ? llhttp_execute(&state->parser, data + taken, len - (size_t)taken)
                                : HPE_OK;

    if (result == HPE_PAUSED) {
        const char *rest = llhttp_get_error_pos(&state->parser);

        llhttp_reset(&state->parser);
        state->has_method = false;
        conn_hold(conn, rest, len - (size_t)(rest - data));
        side_got_end(state->side);
    } else if (result != HPE_OK) {
        refuse(state);
    }
}

/* Whether it has gone, or still reads, cannot be told. Its server decides, as it would directly. */
static void on_end(struct conn *conn)
{
    struct http1 *state = conn->context;
    struct side *side = state->side;

    state->stays_open = false;
    if (!side) {
        conn_finish(conn);
    } else if (!side->has_ended) {
        conn_abort(conn, ECONNRESET);
    } else {
        struct conn *server = side->peer->conn;

        conn_allow_seconds(conn, IDLE_SECONDS);
        if (server && server->handler == &http1_server_handler && side->exchange->path &&
            !side->head.upgrades)
            conn_shut(server, conn->is_ragged || !conn->tls);
    }
}

/* The next request waits until the client has read the last response, or nearly. */
static void on_flush(struct conn *conn)
{
    const struct http1 *state = conn->context;

    if (conn->input != INPUT_OPEN && state->side)
        conn_allow_seconds(conn, IDLE_SECONDS);
    if (conn->is_holding && !state->side && !conn_is_congested(conn))
        conn_release(conn);
}

static void on_timeout(struct conn *conn)
{
    const struct http1 *state = conn->context;

    if (state->side && state->side->has_head)
        client_report(conn->client, REASON_SERVER_FAILED, CAUSE_TIMED_OUT);
    else if (state->side)
        client_report(conn->client, REASON_BROKER_LIMIT, CAUSE_SLOW);
}

/* ---- Writing ---- */

static bool is_ended_by_closing(const struct side *side)
{
    const struct head *head = &side->peer->head;

    return head->has_body && !head->has_length &&
           (head->ends_with_close || ((struct http1 *)side->conn->context)->is_old);
}

static void send_head(struct side *side)
{
    struct http1 *state = side->conn->context;
    const struct head *head = &side->peer->head;
    const struct conn *server = side->peer->conn;

    /* Many clients take any other for the answer, so servers send those only over HTTP/2. */
    if (!side->peer->has_head) {
        if (!state->is_old && (head->status == 100 || server->handler == &http1_server_handler))
            http1_write_response(side, false, false);
        return;
    }
    /* What it has yet to send of a refused request is not worth reading. */
    if ((side->exchange->is_answered && side->head.has_body) || is_ended_by_closing(side) ||
        client_must_make_way(side->conn->client))
        state->stays_open = false;
    http1_write_response(side, state->is_old,
                         !state->stays_open && !head->upgrades &&
                             !(is_connect(side) && head->status < 300));
}

static void end_if_over(struct side *side)
{
    struct conn *conn = side->conn;
    struct http1 *state = conn->context;
    bool is_whole = side->is_sent && side->has_ended;
    /* A request that nobody reads any more is cut off; one without a body is just about to end. */
    bool is_cut_off =
        side->is_sent && !side->peer->conn && (side->head.has_body || !state->stays_open);
    bool is_lost = !is_whole && side_is_abandoned(side);

    /* Otherwise it gets what has come, and its framing shows that this is not all. */
    if (is_lost && (side->exchange->is_cancelled || is_ended_by_closing(side))) {
        conn_cut(conn, ECONNABORTED);
        return;
    }
    if (!is_whole && !is_cut_off && !is_lost)
        return;
    state->side = NULL;
    conn->has_served = true;
    conn_allow_seconds(conn, IDLE_SECONDS);
    if (!is_whole || !state->stays_open) {
        conn_shut(conn, is_lost || side->peer->is_ragged);
        conn_finish(conn);
    } else if (conn->is_holding && conn->held.len == 0 && !conn_is_congested(conn)) {
        conn->is_holding = false;
    } else if (conn->is_holding) {
        conn_touch(conn);
    }
    side_leave(side, false);
}

static const struct handler handler = {
    .on_data = on_data,
    .on_end = on_end,
    .on_flush = on_flush,
    .on_timeout = on_timeout,
    .send_head = send_head,
    .send_data = http1_write_data,
    .send_end = http1_write_end,
    .set_flow = side_pause_conn,
    .end_if_over = end_if_over,
};

void http1_client_begin(struct conn *conn)
{
    static const llhttp_settings_t settings = {
        .on_url = on_text,
        .on_url_complete = on_target_complete,
        .on_header_field = on_text,
        .on_header_field_complete = on_name_complete,
        .on_header_value = on_text,
        .on_header_value_complete = on_value_complete,
        .on_headers_complete = on_headers_complete,
        .on_body = on_body,
        .on_message_complete = on_message_complete,
    };
    struct http1 *state = xcalloc(1, sizeof(*state));

    llhttp_init(&state->parser, HTTP_REQUEST, &settings);
    state->parser.data = state;
    state->conn = conn;
    conn_set_handler(conn, &handler, state);
    conn_allow_seconds(conn, IDLE_SECONDS);
}
