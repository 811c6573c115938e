#include "broker/http2.h"

#include <nghttp2/nghttp2.h>
#include <sys/param.h>

#include "broker/budget.h"

/*
 * A stream starts with HTTP/2's own window, all of which waits here if its reader stops. One that
 * flows gets up to this much more. A client is near, and a server may be far.
 */
#define CLIENT_EXTRA_WINDOW (192 << 10)
#define SERVER_EXTRA_WINDOW (2 << 20)
#define CLIENT_CONNECTION_WINDOW (256 << 10)
#define SERVER_CONNECTION_WINDOW (16 << 20)
#define RESETS_PER_SECOND 200
#define STOP_SECONDS 5
#define FRAMES_QUEUED_MAX 1000
#define FRAME_HEAD_BYTES 9

struct http2 {
    nghttp2_session *session;
    uint64_t resets_s, resets;
    bool is_sparing; /* a stream gets its window only once its body is wanted */
};

static nghttp2_nv pairs[REPLY_FIELDS_MAX + 5];

static nghttp2_session *session_of(const struct conn *conn)
{
    return ((const struct http2 *)conn->context)->session;
}

static struct side *side_of(nghttp2_session *session, int32_t stream)
{
    return stream ? nghttp2_session_get_stream_user_data(session, stream) : NULL;
}

/* A request that crosses this is known not to have been taken. */
static void say_goodbye(struct conn *conn)
{
    nghttp2_session *session = session_of(conn);

    nghttp2_submit_goaway(session, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(session), NGHTTP2_NO_ERROR, NULL,
                          0);
    conn_touch(conn);
}

static void leave(struct side *side, bool was_unseen)
{
    struct conn *conn = side->conn;

    nghttp2_session_set_stream_user_data(session_of(conn), side->stream, NULL);
    side_leave(side, was_unseen);
    if (!LIST_EMPTY(&conn->sides) || !conn_is_in_use(conn))
        return;
    conn_allow_seconds(conn, IDLE_SECONDS);
    /* nghttp2 keeps the heads of streams that were reset, for as long as the peer does not read. */
    if (!side->is_sent && conn->queued > HEAD_BYTES_MAX && conn_is_congested(conn))
        conn_abort(conn, ECONNABORTED);
    else if (!conn->is_server && client_must_make_way(conn->client))
        say_goodbye(conn);
}

static void reset(struct side *side, uint32_t code)
{
    nghttp2_submit_rst_stream(session_of(side->conn), NGHTTP2_FLAG_NONE, side->stream, code);
    conn_touch(side->conn);
    leave(side, false);
}

/* ---- Reading ---- */

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *arg)
{
    struct conn *conn = arg;

    if (conn->is_server)
        return 0;
    if (LIST_EMPTY(&conn->sides)) /* else a bad head would end the streams beside it */
        conn_allow_seconds(conn, OPENING_SECONDS);
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct exchange *exchange = exchange_new(conn);

    exchange->client.stream = frame->hd.stream_id;
    /* The first part is empty, and stands for whichever pseudo-field does not come. */
    head_end_part(&exchange->client.head);
    nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, &exchange->client);
    return 0;
}

static bool take_pseudo_field(struct head *head, const char *name, const uint8_t *value, size_t len)
{
    if (strcmp(name, ":authority") == 0)
        return head_add(head, "host", strlen("host"), value, len);
    if (strcmp(name, ":status") == 0) {
        head->status = (unsigned)strtoul((const char *)value, NULL, 10);
        head->target_at = head_end_part(head);
        return true;
    }
    if (strcmp(name, ":scheme") == 0)
        return true;
    if (!head_extend(head, value, len))
        return false;
    *(strcmp(name, ":method") == 0 ? &head->method_at : &head->target_at) = head_end_part(head);
    return true;
}

/* nghttp2 has checked the names, their order, and which pseudo-fields there are. */
static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags UNUSED,
                     void *arg)
{
    struct conn *conn = arg;
    struct side *side = side_of(session, frame->hd.stream_id);
    struct head *head = !side ? NULL : side->has_head ? &side->trailers : &side->head;

    if (head && conn->is_server)
        head->is_reply = side->exchange->has_heard = true;
    if (!head || (name[0] == ':' ? take_pseudo_field(head, (const char *)name, value, value_len)
                                 : head_add(head, name, name_len, value, value_len)))
        return 0;
    if (!conn->is_server)
        client_report(conn->client, REASON_BAD_REQUEST, CAUSE_NONE);
    return NGHTTP2_ERR_CALLBACK_FAILURE; /* the connection, since the rest may never end */
}

static int on_invalid_frame(nghttp2_session *session, const nghttp2_frame *frame, int code,
                            void *arg)
{
    struct conn *conn = arg;
    const struct side *side = side_of(session, frame->hd.stream_id);

    /* curl ends an upload short of its length once it has an answer. */
    if (conn->is_server || (side && side->has_sent_head))
        return 0;
    if (code == NGHTTP2_ERR_REFUSED_STREAM)
        client_report(conn->client, REASON_BROKER_LIMIT, CAUSE_STREAMS);
    else
        client_report(conn->client, REASON_BAD_REQUEST, CAUSE_NONE);
    return 0;
}

/* By default such a field would be dropped in silence. */
static int on_invalid_header(nghttp2_session *session, const nghttp2_frame *frame,
                             const uint8_t *name, size_t name_len, const uint8_t *value,
                             size_t value_len, uint8_t flags UNUSED, void *arg)
{
    struct side *side = side_of(session, frame->hd.stream_id);

    return ((struct conn *)arg)->is_server &&
                   (!side ||
                    head_add_mended(side->has_head ? &side->trailers : &side->head,
                                    (const char *)name, name_len, (const char *)value, value_len))
               ? 0
               : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

/* A stream that is reset before its answer costs a client nothing, and could cost a server much. */
static bool resets_too_often(struct conn *conn)
{
    struct http2 *state = conn->context;

    if (state->resets_s != broker.now_s)
        state->resets = 0;
    state->resets_s = broker.now_s;
    if (++state->resets <= RESETS_PER_SECOND)
        return false;
    client_report(conn->client, REASON_BROKER_LIMIT, CAUSE_RESETS);
    return true;
}

static void take_servers_frame(struct conn *conn, const nghttp2_frame *frame)
{
    uint32_t streams = frame->hd.type == NGHTTP2_SETTINGS
                           ? nghttp2_session_get_remote_settings(
                                 session_of(conn), NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS)
                           : conn->client->streams_max;

    conn->client->streams_max = MAX(1, MIN(streams, STREAMS_MAX));
    conn->has_served |= frame->hd.type == NGHTTP2_HEADERS;
    if (frame->hd.type != NGHTTP2_GOAWAY)
        return;
    conn->is_retired = true;
    conn->has_served |= frame->goaway.last_stream_id > 0;
    conn->client->needs_http1 |= frame->goaway.error_code == NGHTTP2_HTTP_1_1_REQUIRED;
}

/* Returns whether the connection may go on. */
static bool take_clients_frame(struct conn *conn, const nghttp2_frame *frame, struct side *side)
{
    if (frame->hd.type == NGHTTP2_RST_STREAM && side && !side->has_sent_head)
        return !resets_too_often(conn);
    if (frame->hd.type == NGHTTP2_HEADERS)
        conn_allow_seconds(conn, LIST_EMPTY(&conn->sides) ? IDLE_SECONDS : 0);
    /* The windows may have shrunk just now. */
    if (frame->hd.type == NGHTTP2_SETTINGS && (frame->hd.flags & NGHTTP2_FLAG_ACK))
        LIST_FOREACH (side, &conn->sides, of_conn)
            side_update_flow(side);
    return true;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *arg)
{
    struct conn *conn = arg;
    struct side *side = side_of(session, frame->hd.stream_id);
    bool is_headers = frame->hd.type == NGHTTP2_HEADERS;
    bool ends = (is_headers || frame->hd.type == NGHTTP2_DATA) &&
                (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);

    if (conn->is_server)
        take_servers_frame(conn, frame);
    else if (!take_clients_frame(conn, frame, side))
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    if (side && is_headers && !side->has_head) {
        side->head.has_body = !ends;
        if (!head_read_framing(&side->head))
            return NGHTTP2_ERR_CALLBACK_FAILURE;
        side_got_head(side);
    }
    if (side && ends && side->conn)
        side_got_end(side);
    return conn_is_closed(conn) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

/* Or each of a crowd of streams that wait for their places would bring a window's worth. */
static void start_sparing(struct conn *conn)
{
    static const nghttp2_settings_entry none = {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, 0};
    struct http2 *state = conn->context;

    if (!state->is_sparing)
        nghttp2_submit_settings(state->session, NGHTTP2_FLAG_NONE, &none, 1);
    state->is_sparing = true;
}

/* The connection's window is given back at once, so that one slow stream stalls no other. */
static int on_chunk(nghttp2_session *session, uint8_t flags UNUSED, int32_t stream,
                    const uint8_t *data, size_t len, void *arg)
{
    struct conn *conn = arg;
    struct side *side = side_of(session, stream);

    nghttp2_session_consume_connection(session, len);
    if (!side)
        return 0;
    if (!conn->is_server && !side->exchange->is_sending && exchanges_are_clogged())
        start_sparing(conn);
    side->received += len;
    side->unacknowledged += len;
    side_got_data(side, (const char *)data, len);
    return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream, uint32_t code, void *arg)
{
    struct conn *conn = arg;
    struct side *side = side_of(session, stream);
    bool needs_http1 = conn->is_server && code == NGHTTP2_HTTP_1_1_REQUIRED;

    conn->has_served |= !conn->is_server;
    if (!side)
        return 0;
    if (conn->is_server)
        side->exchange->reset_code = code;
    if (needs_http1 && conn->client)
        conn->client->needs_http1 = true;
    leave(side, code == NGHTTP2_REFUSED_STREAM || needs_http1);
    return 0;
}

static void on_data(struct conn *conn, const char *data, size_t len)
{
    nghttp2_session *session = session_of(conn);

    if (nghttp2_session_mem_recv(session, (const uint8_t *)data, len) < 0 ||
        nghttp2_session_get_outbound_queue_size(session) > FRAMES_QUEUED_MAX)
        conn_abort(conn, EBADMSG);
    conn_touch(conn);
}

/* ---- Writing ---- */

static void on_flush(struct conn *conn)
{
    nghttp2_session *session = session_of(conn);
    const uint8_t *data = NULL;
    ssize_t len = 0;

    while (!conn_is_closed(conn) && !conn_is_congested(conn) &&
           (len = nghttp2_session_mem_send(session, &data)) > 0)
        conn_write(conn, data, (size_t)len);
    if (nghttp2_session_get_outbound_queue_size(session) == 0)
        conn->queued = 0;
    if (len < 0)
        conn_abort(conn, EBADMSG);
    else if (!nghttp2_session_want_read(session) && !nghttp2_session_want_write(session))
        conn_finish(conn);
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *arg UNUSED)
{
    struct side *side = side_of(session, frame->hd.stream_id);

    if (side && side->sent_from == NOT_SENT)
        side->sent_from = side->conn->written;
    if (side && frame->hd.type <= NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)) {
        side->is_sent = true;
        side->conn->handler->end_if_over(side);
    }
    return 0;
}

static nghttp2_nv pair(const char *name, const char *value, uint8_t flags)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), flags};
}

/* Compressed, a secret's length on the wire would tell whether a guess had matched it. */
static size_t add_fields(const struct head *head, size_t count)
{
    ARRAY_EACH (field, &head->fields)
        if (field_is_sent(field))
            pairs[count++] = pair(field_name(head, field), field_text(head, field),
                                  field->swapped ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE);
    return count;
}

static uint32_t code_for_client(const struct exchange *exchange)
{
    /* Or a client would send again what a server has begun to answer. */
    if (exchange->reset_code && exchange->reset_code != NGHTTP2_REFUSED_STREAM)
        return exchange->reset_code;
    return exchange->is_unseen ? NGHTTP2_REFUSED_STREAM : NGHTTP2_INTERNAL_ERROR;
}

static ssize_t read_body(nghttp2_session *session, int32_t stream, uint8_t *into, size_t size,
                         uint32_t *flags, nghttp2_data_source *source UNUSED, void *arg UNUSED)
{
    struct side *side = side_of(session, stream);

    if (!side)
        return NGHTTP2_ERR_DEFERRED; /* it is being reset */
    /* So that a whole frame fits one record. */
    size = size > RECORD_BYTES - FRAME_HEAD_BYTES ? RECORD_BYTES - FRAME_HEAD_BYTES : size;
    ssize_t len = (ssize_t)MIN(size, side->pending.len);
    bool is_cut = side_is_abandoned(side) || (side->peer->ending && side->peer->is_ragged);

    memcpy(into, queue_bytes(&side->pending), (size_t)len);
    queue_drop(&side->pending, (size_t)len);
    if (is_cut && len == 0) {
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream,
                                  code_for_client(side->exchange));
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    if (is_cut || !side->peer->ending || side->pending.len > 0)
        return len > 0 ? len : NGHTTP2_ERR_DEFERRED;
    size_t count = add_fields(side->peer->ending, 0);

    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (count > 0 && nghttp2_submit_trailer(session, stream, pairs, count) == 0)
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return len;
}

static void send_head(struct side *side)
{
    struct conn *conn = side->conn;
    const struct head *head = &side->peer->head;
    const nghttp2_data_provider provider = {.read_callback = read_body};
    const nghttp2_data_provider *body = head->has_body ? &provider : NULL;
    const char *path = side->exchange->path ?: "";
    char authority[AUTHORITY_SIZE], status[NUMBER_SIZE], length[NUMBER_SIZE];
    AUTO_FREE char *rooted =
        conn->is_server && *exchange_root(side->exchange) ? xasprintf("/%s", path) : NULL;
    size_t count = 0;
    int result;

    if (conn->is_server) {
        pairs[count++] = pair(":method", exchange_method(side->exchange), 0);
        pairs[count++] = pair(":scheme", conn->tls ? "https" : "http", 0);
        pairs[count++] =
            pair(":authority", exchange_authority(side->exchange, conn->client, authority), 0);
        pairs[count++] = pair(":path", rooted ?: path, 0);
    } else {
        pairs[count++] = pair(":status", number_text(head->status, 10, status), 0);
    }
    count = add_fields(head, count);
    if (head->has_length)
        pairs[count++] = pair("content-length", number_text(head->length, 10, length), 0);
    if (conn->is_server)
        result = side->stream =
            nghttp2_submit_request(session_of(conn), NULL, pairs, count, body, side);
    else if (side->peer->has_head)
        result = nghttp2_submit_response(session_of(conn), side->stream, pairs, count, body);
    else
        result =
            nghttp2_submit_headers(session_of(conn), 0, side->stream, NULL, pairs, count, NULL);
    if (conn->is_server)
        conn_allow_seconds(conn, 0);
    conn->queued += head->len;
    if (result < 0)
        conn_abort(conn, EBADMSG);
    conn_touch(conn);
}

static void resume(struct side *side)
{
    nghttp2_session_resume_data(session_of(side->conn), side->stream);
    conn_touch(side->conn);
}

static void send_data(struct side *side, const char *data, size_t len)
{
    queue_add(&side->pending, data, len);
    resume(side);
}

static void set_flow(struct side *side, bool may_receive)
{
    const struct http2 *state = side->conn->context;
    size_t had = side->extra_window;

    if (!may_receive || side->has_ended)
        return;
    if (side->received > RECORD_BYTES)
        side->extra_window =
            budget_widen(had, side->conn->is_server ? SERVER_EXTRA_WINDOW : CLIENT_EXTRA_WINDOW);
    if (side->extra_window > had || state->is_sparing)
        nghttp2_session_set_local_window_size(state->session, NGHTTP2_FLAG_NONE, side->stream,
                                              NGHTTP2_INITIAL_WINDOW_SIZE +
                                                  (int32_t)side->extra_window);
    else if (side->unacknowledged == 0)
        return;
    nghttp2_session_consume_stream(state->session, side->stream, side->unacknowledged);
    side->unacknowledged = 0;
    conn_touch(side->conn);
}

static void end_clients_side(struct side *side)
{
    const struct exchange *exchange = side->exchange;

    if (!side_is_abandoned(side)) {
        /* Told at once that it need not go on sending, curl would lose the answer. */
        if (side->is_sent && !side->peer->conn && !side->stop_s)
            side->stop_s = broker.now_s + STOP_SECONDS;
    } else if (side->has_sent_head && !side->is_sent && !exchange->is_cancelled) {
        resume(side); /* it gets what has come, and then read_body() resets it */
    } else if (exchange->was_idle && !exchange->is_unseen && side->conn->side_count == 1) {
        conn_finish(side->conn);
        leave(side, false);
    } else {
        reset(side, code_for_client(exchange));
    }
}

/* A stream that ends well leaves when nghttp2 closes it. */
static void end_if_over(struct side *side)
{
    if (side->is_sent && side->has_ended)
        return;
    if (!side->conn->is_server)
        end_clients_side(side);
    else if (side_is_abandoned(side))
        reset(side, NGHTTP2_CANCEL);
}

static void on_second(struct conn *conn)
{
    for (struct side *side = LIST_FIRST(&conn->sides), *next; side; side = next) {
        next = LIST_NEXT(side, of_conn);
        if (side->stop_s && side->stop_s < broker.now_s)
            reset(side, NGHTTP2_NO_ERROR);
    }
}

static void on_timeout(struct conn *conn)
{
    if (!LIST_EMPTY(&conn->sides))
        client_report(conn->client, REASON_BROKER_LIMIT, CAUSE_SLOW);
    say_goodbye(conn);
    on_flush(conn);
}

static void on_free(struct conn *conn)
{
    nghttp2_session_del(session_of(conn));
}

const struct handler http2_handler = {
    .on_data = on_data,
    .on_flush = on_flush,
    .on_timeout = on_timeout,
    .on_second = on_second,
    .on_free = on_free,
    .send_head = send_head,
    .send_data = send_data,
    .send_end = resume,
    .set_flow = set_flow,
    .end_if_over = end_if_over,
};

static const nghttp2_session_callbacks *callbacks(void)
{
    static nghttp2_session_callbacks *all;

    if (all)
        return all;
    nghttp2_session_callbacks_new(&all);
    nghttp2_session_callbacks_set_on_begin_headers_callback(must(all), on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(all, on_header);
    nghttp2_session_callbacks_set_on_invalid_header_callback(all, on_invalid_header);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(all, on_invalid_frame);
    nghttp2_session_callbacks_set_on_frame_recv_callback(all, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(all, on_chunk);
    nghttp2_session_callbacks_set_on_frame_send_callback(all, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(all, on_stream_close);
    return all;
}

void http2_begin(struct conn *conn)
{
    const nghttp2_settings_entry settings[] = {
        {conn->is_server ? NGHTTP2_SETTINGS_ENABLE_PUSH : NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS,
         conn->is_server ? 0 : STREAMS_MAX},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE,
         conn->is_server ? REPLY_HEAD_BYTES_MAX : HEAD_BYTES_MAX},
    };
    struct http2 *state = xcalloc(1, sizeof(*state));
    nghttp2_option *options = NULL;

    nghttp2_option_new(&options);
    nghttp2_option_set_no_auto_window_update(must(options), true);
    nghttp2_option_set_no_closed_streams(options, true);
    nghttp2_option_set_max_send_header_block_length(options, 2 * (size_t)REPLY_HEAD_BYTES_MAX);
    /* Its own limit would count the resets that curl sends after each 304. */
    nghttp2_option_set_stream_reset_rate_limit(options, UINT32_MAX, UINT32_MAX);
    (conn->is_server ? nghttp2_session_client_new2
                     : nghttp2_session_server_new2)(&state->session, callbacks(), conn, options);
    nghttp2_option_del(options);
    nghttp2_submit_settings(must(state->session), NGHTTP2_FLAG_NONE, settings, COUNT(settings));
    nghttp2_session_set_local_window_size(state->session, NGHTTP2_FLAG_NONE, 0,
                                          conn->is_server ? SERVER_CONNECTION_WINDOW
                                                          : CLIENT_CONNECTION_WINDOW);
    conn_set_handler(conn, &http2_handler, state);
    conn->client->speaks_http2 |= !conn->is_server;
    conn_allow_seconds(conn, IDLE_SECONDS);
    conn_touch(conn);
}
