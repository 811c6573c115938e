#include <openssl/err.h>
#include <sys/param.h>

#include "broker/conn_parts.h"
#include "broker/sockets.h"

/* With more than this many open, each reads a record at a time, which is then all that can wait. */
#define FEW_CONNS 128
#define GROWS_FROM_BYTES (256U << 10)

static struct conns ready = TAILQ_HEAD_INITIALIZER(ready);

static struct {
    struct piece pieces[BATCH_MAX];
    size_t count, taken;
    char bytes[READ_BYTES];
} batch;

static void deliver(struct conn *conn, const char *data, size_t len)
{
    if (conn->is_holding)
        conn_hold(conn, data, len);
    else if (conn_is_in_use(conn))
        conn->handler->on_data(conn, data, len);
}

static void deliver_end(struct conn *conn)
{
    bool is_held = conn->is_holding && conn->held.len > 0;

    if (conn->is_server && conn->input == INPUT_OPEN)
        conn->taken_at_end = socket_acknowledged(conn->fd);
    conn->input = is_held ? INPUT_END_HELD : INPUT_ENDED;
    if (!conn_is_in_use(conn))
        conn_touch(conn);
    else if (!is_held && conn->handler->on_end)
        conn->handler->on_end(conn);
    else if (!is_held)
        conn_abort(conn, ECONNRESET);
}

static void on_tls_stopped(struct conn *conn, int result)
{
    int error = SSL_get_error(conn->tls, result);

    if (error == SSL_ERROR_WANT_READ)
        return;
    int reason = ERR_GET_REASON(ERR_peek_error());

    ERR_clear_error();
    if (error == SSL_ERROR_ZERO_RETURN) {
        deliver_end(conn);
        return;
    }
    wire_send(); /* the alert tells a client why */
    conn->error = reason == SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL ? ENOPROTOOPT : EPROTO;
    conn_advance(conn, CONN_CLOSES);
}

static void feed_tls(struct conn *conn, const char *data, size_t len)
{
    char plain[RECORD_BYTES];
    int result = 1;

    conn->unread = data;
    conn->unread_len = len;
    if (!SSL_is_init_finished(conn->tls) && (result = SSL_do_handshake(conn->tls)) > 0 &&
        conn->handler->on_ready)
        conn->handler->on_ready(conn);
    while (result > 0 && !conn_is_closed(conn) && conn->unread_len > 0 &&
           (result = SSL_read(conn->tls, plain, sizeof(plain))) > 0) {
        conn->has_heard = true;
        deliver(conn, plain, (size_t)result);
    }
    if (result <= 0)
        on_tls_stopped(conn, result);
    conn->unread_len = 0;
}

static void take_piece(const struct piece *piece)
{
    struct conn *conn = piece->conn;
    const char *buffer = piece->data;
    ssize_t len = piece->len;

    if (!conn || conn_is_closed(conn))
        return;
    if (len <= 0) {
        /* A send that met a reset has taken the error from the socket. */
        int error = len < 0 ? (int)-len : conn->send_error == ECONNRESET ? ECONNRESET : 0;

        conn->is_ragged = !error && conn->tls;
        if (!error)
            deliver_end(conn);
        else if (error != EAGAIN)
            conn_abort(conn, error);
        return;
    }
    if (conn->is_server && conn->received < GROWS_FROM_BYTES &&
        conn->received + (size_t)len >= GROWS_FROM_BYTES)
        conn->is_growing = socket_ask_for_growth(conn->fd);
    conn->received += (size_t)len;
    /* A client that reads only after its upload must not lose an early answer to a reset. */
    if (conn->state == CONN_LINGERING && !conn->is_server)
        conn->deadline_s = broker.now_s + LINGER_SECONDS;
    else if (conn->tls && conn_is_in_use(conn))
        feed_tls(conn, buffer, (size_t)len);
    else if (conn_is_in_use(conn))
        deliver(conn, buffer, (size_t)len);
}

void reading_give_up_address(struct conn *conn, int error)
{
    conn_drop_socket(conn);
    conn->handler->on_unreached(conn, error);
}

static void take_servers_answer(struct conn *conn)
{
    int error = 0;

    getsockopt(conn->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    if (error) {
        reading_give_up_address(conn, error);
        return;
    }
    conn_advance(conn, CONN_CONNECTED);
    conn->handler->on_ready(conn);
}

void reading_mark_ready(int fd UNUSED, short what UNUSED, void *arg)
{
    struct conn *conn = arg;

    if (!conn->is_ready)
        TAILQ_INSERT_TAIL(&ready, conn, of_ready);
    conn->is_ready = true;
}

static void read_batch(void)
{
    size_t used = 0;

    batch.count = batch.taken = 0;
    for (struct conn *conn; (conn = TAILQ_FIRST(&ready)) && batch.count < BATCH_MAX &&
                            used + RECORD_BYTES <= READ_BYTES;) {
        TAILQ_REMOVE(&ready, conn, of_ready);
        conn->is_ready = false;
        if (conn->state == CONN_CONNECTING) {
            take_servers_answer(conn);
        } else if (!conn_may_read(conn)) {
            conn_watch(conn->readable, false);
        } else {
            char *into = batch.bytes + used;
            ssize_t len = recv(conn->fd, into,
                               conn_counts.all > FEW_CONNS ? RECORD_BYTES : READ_BYTES - used, 0);

            batch.pieces[batch.count++] = (struct piece){conn, into, len < 0 ? -errno : len};
            used += (size_t)MAX(len, 0);
        }
    }
}

bool conns_read_next(void)
{
    if (batch.taken == batch.count)
        read_batch();
    if (batch.count > 0)
        take_piece(&batch.pieces[batch.taken++]);
    return batch.count > 0;
}

void reading_forget(struct conn *conn)
{
    if (conn->is_ready)
        TAILQ_REMOVE(&ready, conn, of_ready);
    for (size_t i = batch.taken; i < batch.count; i++)
        batch.pieces[i].conn = batch.pieces[i].conn == conn ? NULL : batch.pieces[i].conn;
    if (conn->is_growing)
        socket_give_up_growth();
}

void conn_pause(struct conn *conn, bool is_paused)
{
    bool resumes = conn->is_paused && !is_paused;

    conn->is_paused = is_paused;
    if (resumes)
        conn_resume_reading(conn);
}

void conn_hold(struct conn *conn, const char *data, size_t len)
{
    conn->is_holding = true;
    queue_add(&conn->held, data, len);
}

void conn_release(struct conn *conn)
{
    AUTO(queue_free) struct queue held = queue_take(&conn->held);

    conn->is_holding = false;
    if (held.len > 0)
        deliver(conn, queue_bytes(&held), held.len);
    conn_resume_reading(conn);
    if (conn->input == INPUT_END_HELD)
        deliver_end(conn);
}

/* ---- TLS, over the same buffers ---- */

static int bio_read(BIO *bio, char *into, int size)
{
    struct conn *conn = BIO_get_data(bio);
    size_t len = MIN((size_t)size, conn->unread_len);

    BIO_clear_retry_flags(bio);
    if (len == 0) {
        BIO_set_retry_read(bio);
        return -1;
    }
    memcpy(into, conn->unread, len);
    conn->unread += len;
    conn->unread_len -= len;
    return (int)len;
}

static int bio_write(BIO *bio, const char *data, int len)
{
    wire_put(BIO_get_data(bio), data, (size_t)len);
    return len;
}

static long bio_control(BIO *bio UNUSED, int command, long number UNUSED, void *pointer UNUSED)
{
    return command == BIO_CTRL_FLUSH;
}

void conn_start_tls(struct conn *conn, SSL *tls, const char *early, size_t len)
{
    static BIO_METHOD *method;

    if (!method) {
        method = must(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "conn"));
        BIO_meth_set_read(method, bio_read);
        BIO_meth_set_write(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    BIO *bio = must(BIO_new(method));

    wire_seal(); /* what was written before this goes in the clear */
    BIO_set_data(bio, conn);
    SSL_set_bio(tls, bio, bio);
    conn->tls = tls;
    /* It came in the clear, and must not pass for what the verified peer said. */
    if (conn->held.len > 0)
        conn_abort(conn, EPROTO);
    else
        feed_tls(conn, early, len);
}
