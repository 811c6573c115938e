#include "broker/http1.h"

#include <llhttp.h>
#include <nghttp2/nghttp2.h>

#include "broker/http1_write.h"

/* After a client has ended its direction, for the response that it may still be reading. */
#define HALF_CLOSED_SECONDS 60

struct http1 {
    llhttp_t parser;
    struct conn *conn;
    struct side *side; /* the exchange that is under way, or NULL */
    uint32_t name_at;
    bool is_old;     /* the client speaks HTTP/1.0 */
    bool stays_open; /* after this exchange */
    bool switches;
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

static int on_message_begin(llhttp_t *parser)
{
    struct http1 *state = parser->data;
    struct conn *conn = state->conn;

    if (conn->is_server)
        return state->side && !state->side->has_head ? 0 : -1;
    struct exchange *exchange = exchange_new(conn);

    if (!exchange) {
        client_report(conn->client, REASON_BROKER_LIMIT);
        return -1;
    }
    state->side = &exchange->client;
    state->is_old = false;
    conn->deadline_s = broker.now_s + OPENING_SECONDS;
    return 0;
}

static int on_text(llhttp_t *parser, const char *data, size_t len)
{
    return head_extend(head_of(parser->data), data, len) ? 0 : -1;
}

static int on_method_complete(llhttp_t *parser)
{
    struct head *head = head_of(parser->data);

    head->method_at = head_end_part(head);
    return 0;
}

/* A request's target, or a response's reason phrase. */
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

static bool asks_for_websocket(const llhttp_t *parser, const struct head *head)
{
    return parser->upgrade && strcasecmp(head_find(head, FIELD_UPGRADE) ?: "", "websocket") == 0;
}

static bool take_request(struct http1 *state, struct head *head)
{
    const llhttp_t *parser = &state->parser;

    state->is_old = parser->http_minor == 0;
    head->has_body = (parser->flags & F_CHUNKED) || head->length > 0;
    head->upgrades = asks_for_websocket(parser, head) && parser->method == HTTP_GET &&
                     !head->has_body && !state->is_old;
    state->conn->deadline_s = 0;
    return !(state->is_old && (parser->flags & F_CHUNKED));
}

static bool take_response(struct http1 *state, struct head *head)
{
    const llhttp_t *parser = &state->parser;
    struct side *side = state->side;
    unsigned status = head->status = parser->status_code;

    head->upgrades = status == 101;
    state->switches = head->upgrades || (status / 100 == 2 && is_connect(side));
    head->has_length &= status >= 200 && !state->switches;
    head->has_body = status >= 200 && status != 204 && status != 304 && !state->switches &&
                     strcmp(exchange_method(side->exchange), "HEAD") != 0 &&
                     (!head->has_length || head->length > 0);
    return status >= 100 &&
           (!head->upgrades || (side->peer->head.upgrades && asks_for_websocket(parser, head)));
}

static int on_headers_complete(llhttp_t *parser)
{
    struct http1 *state = parser->data;
    struct side *side = state->side;
    struct head *head = &side->head;

    if (parser->http_major != 1 || !head_read_framing(head) ||
        !(state->conn->is_server ? take_response(state, head) : take_request(state, head)))
        return -1;
    bool has_body = head->has_body;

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

static int on_message_complete(llhttp_t *parser)
{
    const struct http1 *state = parser->data;

    return state->side->has_head ? HPE_PAUSED : 0;
}

static void refuse(struct http1 *state)
{
    struct conn *conn = state->conn;
    struct side *side = state->side;

    if (!conn_is_in_use(conn))
        return;
    if (side && !conn->is_server)
        client_report(conn->client, REASON_BAD_REQUEST);
    state->stays_open = false;
    if (!side || conn->is_server || side->has_head) {
        conn_abort(conn, EPROTO);
        return;
    }
    exchange_answer(side->exchange, 403,
                    "postern: bad-request: it is malformed, its framing is ambiguous, or its head "
                    "has more than 64 KiB or 256 fields\n");
}

/* It comes after the parser has returned, since the connection may change its handler. */
static void end_message(struct http1 *state, const char *rest, size_t len)
{
    struct conn *conn = state->conn;
    struct side *side = state->side;
    struct conn *client = side->peer->conn;

    /* A server that sends more than was asked for must not answer the next request with it. */
    state->stays_open &= !conn->is_server || state->switches || len == 0;
    if (!conn->is_server || state->switches)
        conn_hold(conn, rest, len);
    if (!state->switches) {
        side_got_end(side);
        return;
    }
    if (client && !conn_is_closed(client) && side->peer->has_ended)
        client->client->hooks->on_switch(side->exchange);
    else
        conn_abort(conn, ECONNABORTED);
}

static void on_data(struct conn *conn, const char *data, size_t len)
{
    struct http1 *state = conn->context;
    llhttp_errno_t result = llhttp_execute(&state->parser, data, len);

    if (result == HPE_PAUSED) {
        const char *rest = llhttp_get_error_pos(&state->parser);

        llhttp_reset(&state->parser);
        end_message(state, rest, len - (size_t)(rest - data));
    } else if (result != HPE_OK) {
        refuse(state);
    }
}

static void on_end(struct conn *conn)
{
    struct http1 *state = conn->context;
    struct side *side = state->side;

    state->stays_open = false;
    if (!side)
        conn_finish(conn);
    else if (side->has_ended && !conn->is_server)
        conn->deadline_s = broker.now_s + HALF_CLOSED_SECONDS;
    else if (conn->is_server && side->has_head && !side->has_ended &&
             !(state->parser.flags & (F_CHUNKED | F_CONTENT_LENGTH)))
        side_got_end(side);
    else
        conn_abort(conn, ECONNRESET);
}

/* The next request waits until the client has read the last response, or nearly. */
static void on_flush(struct conn *conn)
{
    const struct http1 *state = conn->context;

    if (conn->input != INPUT_OPEN && !conn->is_server && state->side)
        conn->deadline_s = broker.now_s + HALF_CLOSED_SECONDS;
    if (conn->is_holding && !state->side && !conn_is_congested(conn))
        conn_release(conn);
}

static void on_timeout(struct conn *conn)
{
    const struct http1 *state = conn->context;

    if (!conn->is_server && state->side && !state->side->has_head)
        client_report(conn->client, REASON_BROKER_LIMIT);
}

/* ---- Writing ---- */

static void send_head(struct side *side)
{
    struct http1 *state = side->conn->context;
    const struct head *head = &side->peer->head;

    if (side->conn->is_server) {
        state->side = side;
        side->conn->deadline_s = 0;
        http1_write_request(side);
    } else if (side->peer->has_head) {
        /* What it has yet to send of a refused request is not worth reading. */
        if ((side->exchange->is_answered && side->head.has_body) ||
            (state->is_old && head->has_body && !head->has_length))
            state->stays_open = false;
        http1_write_response(side, state->is_old,
                             !state->stays_open && !head->upgrades &&
                                 !(is_connect(side) && head->status < 300));
    } else if (!state->is_old) {
        http1_write_response(side, false, false);
    }
}

static void end_if_over(struct side *side)
{
    struct conn *conn = side->conn;
    struct http1 *state = conn->context;
    bool is_whole = side->is_sent && side->has_ended;
    /* A request that nobody reads any more is cut off; one without a body is just about to end. */
    bool is_cut_off = !conn->is_server && side->is_sent && !side->peer->conn &&
                      (side->head.has_body || !state->stays_open);

    if (!is_whole && side_is_abandoned(side)) {
        conn_abort(conn, ECONNABORTED);
        return;
    }
    if (!is_whole && !is_cut_off &&
        !(conn->is_server && side->has_ended && conn->input != INPUT_OPEN))
        return;
    state->side = NULL;
    conn->has_served = true;
    conn->deadline_s = broker.now_s + IDLE_SECONDS;
    if (!is_whole || !state->stays_open)
        conn_finish(conn);
    else if (conn->is_holding && evbuffer_get_length(conn->held) == 0 && !conn_is_congested(conn))
        conn->is_holding = false;
    else if (conn->is_holding)
        conn_touch(conn);
    side_leave(side, false);
}

const struct handler http1_handler = {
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

void http1_begin(struct conn *conn)
{
    static const llhttp_settings_t settings = {
        .on_message_begin = on_message_begin,
        .on_method = on_text,
        .on_method_complete = on_method_complete,
        .on_url = on_text,
        .on_url_complete = on_target_complete,
        .on_status = on_text,
        .on_status_complete = on_target_complete,
        .on_header_field = on_text,
        .on_header_field_complete = on_name_complete,
        .on_header_value = on_text,
        .on_header_value_complete = on_value_complete,
        .on_headers_complete = on_headers_complete,
        .on_body = on_body,
        .on_message_complete = on_message_complete,
    };
    struct http1 *state = xcalloc(1, sizeof(*state));

    llhttp_init(&state->parser, conn->is_server ? HTTP_RESPONSE : HTTP_REQUEST, &settings);
    state->parser.data = state;
    state->conn = conn;
    conn_set_handler(conn, &http1_handler, state);
    conn->deadline_s = broker.now_s + IDLE_SECONDS;
}
