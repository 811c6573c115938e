#include <openssl/err.h>

#include "broker/conn_parts.h"

#define TURN_BYTES (128U << 10) /* that one may write before the others have had their turn */
#define SMALL_WRITE_BYTES 4096

/* What has been written, on its way to the sockets. */
static struct {
    struct piece pieces[BATCH_MAX];
    size_t count, len;
    char bytes[READ_BYTES + RECORD_BYTES];
} wire;

/* Returns how many bytes have gone. */
static size_t send_some(struct conn *conn, const char *data, size_t len)
{
    ssize_t sent = conn->send_error || conn->fd < 0 ? 0 : send(conn->fd, data, len, 0);

    if (sent < 0 && errno != EAGAIN)
        conn->send_error = errno;
    return sent < 0 ? 0 : (size_t)sent;
}

void wire_send(void)
{
    for (const struct piece *piece = wire.pieces; piece < wire.pieces + wire.count; piece++) {
        struct conn *conn = piece->conn;
        size_t len = (size_t)piece->len;
        size_t sent = conn->out.len > 0 ? 0 : send_some(conn, piece->data, len);

        queue_add(&conn->out, piece->data + sent, len - sent);
    }
    wire.count = wire.len = 0;
}

void wire_put(struct conn *conn, const char *data, size_t len)
{
    conn->written += len;
    conn->unflushed += len;
    conn_touch(conn);
    if (wire.count == BATCH_MAX || wire.len + len > sizeof(wire.bytes))
        wire_send();
    if (conn->out.len > 0 || len > sizeof(wire.bytes)) {
        queue_add(&conn->out, data, len);
        return;
    }
    if (wire.count == 0 || wire.pieces[wire.count - 1].conn != conn)
        wire.pieces[wire.count++] = (struct piece){conn, wire.bytes + wire.len, 0};
    wire.pieces[wire.count - 1].len += (ssize_t)len;
    memcpy(wire.bytes + wire.len, data, len);
    wire.len += len;
}

/* Small writes to one connection, which will share a record of TLS. */
static struct {
    struct conn *conn;
    size_t len;
    char bytes[RECORD_BYTES];
} joined;

static void seal(struct conn *conn, const void *data, size_t len)
{
    if (!conn->tls) {
        wire_put(conn, data, len);
    } else if (!conn_is_closed(conn) && SSL_write(conn->tls, data, (int)len) <= 0) {
        ERR_clear_error();
        conn_abort(conn, EPROTO);
    }
}

void wire_seal(void)
{
    for (size_t len; (len = joined.len) > 0;) {
        joined.len = 0;
        seal(joined.conn, joined.bytes, len);
    }
}

void conn_write(struct conn *conn, const void *data, size_t len)
{
    if (conn->state > CONN_OPEN || len == 0)
        return;
    if (joined.conn != conn || len > SMALL_WRITE_BYTES || joined.len + len > RECORD_BYTES)
        wire_seal();
    conn_touch(conn);
    if (len > SMALL_WRITE_BYTES) {
        seal(conn, data, len);
        return;
    }
    joined.conn = conn;
    joined.len += len;
    memcpy(joined.bytes + joined.len - len, data, len);
}

bool conn_is_congested(const struct conn *conn)
{
    return conn->out.len > BUFFER_HIGH_BYTES || conn->unflushed > TURN_BYTES;
}

void conn_shut(struct conn *conn, bool is_ragged)
{
    wire_seal();
    if (conn->tls && conn->state == CONN_OPEN && !is_ragged && SSL_shutdown(conn->tls) < 0)
        ERR_clear_error();
    conn_advance(conn, CONN_SHUTS);
}

void conn_finish(struct conn *conn)
{
    conn_shut(conn, false);
    conn_advance(conn, CONN_FINISHES);
}

void conn_cut(struct conn *conn, int error)
{
    wire_seal();
    wire_send();
    conn_abort(conn, error);
}

/* A server that has stopped reading may still have said why. */
static void after_failed_send(struct conn *conn)
{
    int error = conn->send_error;

    if (!conn->is_server || conn->input != INPUT_OPEN || (error != EPIPE && error != ECONNRESET)) {
        conn_abort(conn, error);
        return;
    }
    queue_free(&conn->out);
    conn_advance(conn, CONN_SHUTS);
}

void wire_flush(struct conn *conn)
{
    if (conn->out.len > 0)
        queue_drop(&conn->out, send_some(conn, queue_bytes(&conn->out), conn->out.len));
    if (conn->handler->on_flush && conn_is_in_use(conn))
        conn->handler->on_flush(conn);
    wire_seal();
    wire_send();
    if (conn->send_error)
        after_failed_send(conn);
    if (conn_is_closed(conn) || conn->state == CONN_CONNECTING)
        return;
    /* It may have more, and goes on at the loop's next turn. */
    bool has_had_its_turn = conn->unflushed > TURN_BYTES;

    conn->unflushed = 0;
    conn_watch(conn->writable, conn->out.len > 0 || has_had_its_turn);
    if (conn->out.len == 0)
        conn_advance(conn, CONN_ALL_SENT);
    if (conn->state == CONN_LINGERING && conn->input != INPUT_OPEN)
        conn_advance(conn, CONN_CLOSES);
    else if (conn->has_waiters && !has_had_its_turn && !conn_is_congested(conn))
        conn->on_drained(conn);
}
