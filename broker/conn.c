#include "broker/conn.h"

#include <openssl/err.h>
#include <sys/param.h>

#include "broker/budget.h"
#include "broker/sockets.h"

#define READ_BYTES (64U << 10)
/* With more than this many open, each reads a record at a time, which is then all that can wait. */
#define FEW_CONNS 128
#define TURN_BYTES (128U << 10) /* that one may write before the others have had their turn */
#define GROWS_FROM_BYTES (256U << 10)
#define SMALL_WRITE_BYTES 4096
#define LINGER_SECONDS 5

#define BATCH_MAX 64

struct piece {
    struct conn *conn;
    const char *data;
    ssize_t len; /* for a read, 0 or a negative errno too */
};

TAILQ_HEAD(conns, conn);
static struct conns all = TAILQ_HEAD_INITIALIZER(all), dirty = TAILQ_HEAD_INITIALIZER(dirty),
                    ready = TAILQ_HEAD_INITIALIZER(ready);
static size_t count, server_count; /* the second, of those that are not closed */

enum conn_state conn_next(enum conn_state state, enum conn_event event)
{
    if (event == CONN_CLOSES && state < CONN_CLOSED)
        return state == CONN_CONNECTING ? CONN_UNREACHED : CONN_CLOSED;
    if (event == CONN_CONNECTED && state == CONN_CONNECTING)
        return CONN_OPEN;
    if (event == CONN_SHUTS && state == CONN_OPEN)
        return CONN_SHUTTING;
    if (event == CONN_FINISHES && state >= CONN_OPEN && state <= CONN_SHUT)
        return state == CONN_SHUT ? CONN_LINGERING : CONN_FINISHING;
    if (event == CONN_ALL_SENT && (state == CONN_SHUTTING || state == CONN_FINISHING))
        return state == CONN_SHUTTING ? CONN_SHUT : CONN_LINGERING;
    return state;
}

void conn_touch(struct conn *conn)
{
    if (!conn->is_dirty)
        TAILQ_INSERT_TAIL(&dirty, conn, of_dirty);
    conn->is_dirty = true;
}

void conn_allow_seconds(struct conn *conn, unsigned seconds)
{
    conn->since_s = broker.now_s;
    conn->deadline_s = seconds ? broker.now_s + seconds : 0;
}

static void watch(struct event *event, bool wanted)
{
    bool is_watched = event_pending(event, EV_READ | EV_WRITE, NULL);

    if (is_watched != wanted && (wanted ? event_add(event, NULL) : event_del(event)) < 0)
        must(NULL);
}

static bool may_read(const struct conn *conn)
{
    bool waits = conn->is_paused || (conn->is_holding && conn->held.len > 0);

    return conn->state != CONN_CONNECTING && !conn_is_closed(conn) && conn->input == INPUT_OPEN &&
           !(waits && conn_is_in_use(conn));
}

/* One that may not read stays watched until something comes, which mostly nothing does. */
static void resume_reading(struct conn *conn)
{
    if (may_read(conn))
        watch(conn->readable, true);
}

static void drop_socket(struct conn *conn)
{
    watch(conn->readable, false);
    watch(conn->writable, false);
    close_at(&conn->fd);
}

/* Makes a transition, and does what the new state asks for. */
static void advance(struct conn *conn, enum conn_event event)
{
    enum conn_state before = conn->state;

    conn->state = conn_next(before, event);
    if (conn->state == before)
        return;
    resume_reading(conn);
    conn_touch(conn);
    if (event == CONN_ALL_SENT)
        shutdown(conn->fd, SHUT_WR);
    if (event == CONN_CLOSES) {
        server_count -= conn->is_server;
        drop_socket(conn);
    } else if (!conn_is_in_use(conn)) {
        conn_allow_seconds(conn, conn->state == CONN_LINGERING ? LINGER_SECONDS : IDLE_SECONDS);
    }
}

void conn_abort(struct conn *conn, int error)
{
    if (conn_is_closed(conn))
        return;
    conn->error = error;
    socket_reset_at_close(conn->fd);
    advance(conn, CONN_CLOSES);
}

/* ---- The wire ---- */

/*
 * What has been written, on its way to the sockets. Reading, working and sending each go through a
 * batch of connections at a time, since a system call leaves the processor's caches cold.
 */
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

static void send_wire(void)
{
    for (const struct piece *piece = wire.pieces; piece < wire.pieces + wire.count; piece++) {
        struct conn *conn = piece->conn;
        size_t len = (size_t)piece->len;
        size_t sent = conn->out.len > 0 ? 0 : send_some(conn, piece->data, len);

        queue_add(&conn->out, piece->data + sent, len - sent);
    }
    wire.count = wire.len = 0;
}

static void put_on_wire(struct conn *conn, const char *data, size_t len)
{
    conn->written += len;
    conn->unflushed += len;
    conn_touch(conn);
    if (wire.count == BATCH_MAX || wire.len + len > sizeof(wire.bytes))
        send_wire();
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

/* ---- Reading ---- */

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
    send_wire(); /* the alert tells a client why */
    conn->error = reason == SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL ? ENOPROTOOPT : EPROTO;
    advance(conn, CONN_CLOSES);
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

static void end_connecting(struct conn *conn, int error)
{
    drop_socket(conn);
    conn->handler->on_unreached(conn, error);
}

static void take_servers_answer(struct conn *conn)
{
    int error = 0;

    getsockopt(conn->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    if (error) {
        end_connecting(conn, error);
        return;
    }
    advance(conn, CONN_CONNECTED);
    conn->handler->on_ready(conn);
}

/* The loop looks at the clock before anything is read. */
static void mark_ready(int fd UNUSED, short what UNUSED, void *arg)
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
        } else if (!may_read(conn)) {
            watch(conn->readable, false);
        } else {
            char *into = batch.bytes + used;
            ssize_t len =
                recv(conn->fd, into, count > FEW_CONNS ? RECORD_BYTES : READ_BYTES - used, 0);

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

void conn_pause(struct conn *conn, bool is_paused)
{
    bool resumes = conn->is_paused && !is_paused;

    conn->is_paused = is_paused;
    if (resumes)
        resume_reading(conn);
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
    resume_reading(conn);
    if (conn->input == INPUT_END_HELD)
        deliver_end(conn);
}

/* ---- Writing ---- */

/* Small writes to one connection, which will share a record of TLS. */
static struct {
    struct conn *conn;
    size_t len;
    char bytes[RECORD_BYTES];
} joined;

static void seal(struct conn *conn, const void *data, size_t len)
{
    if (!conn->tls)
        put_on_wire(conn, data, len);
    else if (!conn_is_closed(conn) && SSL_write(conn->tls, data, (int)len) <= 0)
        on_tls_stopped(conn, -1);
}

static void seal_joined(void)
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
        seal_joined();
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
    seal_joined();
    if (conn->tls && conn->state == CONN_OPEN && !is_ragged && SSL_shutdown(conn->tls) < 0)
        ERR_clear_error();
    advance(conn, CONN_SHUTS);
}

void conn_finish(struct conn *conn)
{
    conn_shut(conn, false);
    advance(conn, CONN_FINISHES);
}

static void on_writable(int fd, short what, void *arg)
{
    struct conn *conn = arg;

    if (conn->state == CONN_CONNECTING)
        mark_ready(fd, what, conn);
    else
        conn_touch(conn);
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
    advance(conn, CONN_SHUTS);
}

static void flush(struct conn *conn)
{
    if (conn->out.len > 0)
        queue_drop(&conn->out, send_some(conn, queue_bytes(&conn->out), conn->out.len));
    if (conn->handler->on_flush && conn_is_in_use(conn))
        conn->handler->on_flush(conn);
    seal_joined();
    send_wire();
    if (conn->send_error)
        after_failed_send(conn);
    if (conn_is_closed(conn) || conn->state == CONN_CONNECTING)
        return;
    /* It may have more, and goes on at the loop's next turn. */
    bool has_had_its_turn = conn->unflushed > TURN_BYTES;

    conn->unflushed = 0;
    watch(conn->writable, conn->out.len > 0 || has_had_its_turn);
    if (conn->out.len == 0)
        advance(conn, CONN_ALL_SENT);
    if (conn->state == CONN_LINGERING && conn->input != INPUT_OPEN)
        advance(conn, CONN_CLOSES);
    else if (conn->has_waiters && !has_had_its_turn && !conn_is_congested(conn))
        conn->on_drained(conn);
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
    put_on_wire(BIO_get_data(bio), data, (size_t)len);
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

    seal_joined(); /* what was written before this goes in the clear */
    BIO_set_data(bio, conn);
    SSL_set_bio(tls, bio, bio);
    conn->tls = tls;
    /* It came in the clear, and must not pass for what the verified peer said. */
    if (conn->held.len > 0)
        conn_abort(conn, EPROTO);
    else
        feed_tls(conn, early, len);
}

/* ---- Life ---- */

struct conn *conn_new(int fd, const struct handler *handler)
{
    struct conn *conn = xcalloc(1, sizeof(*conn));

    conn->is_server = fd < 0;
    conn->state = conn->is_server ? CONN_CONNECTING : CONN_OPEN;
    conn->fd = -1;
    conn->taken_at_end = UINT64_MAX;
    conn->handler = handler;
    conn->readable = must(event_new(broker.loop, -1, 0, mark_ready, conn));
    conn->writable = must(event_new(broker.loop, -1, 0, on_writable, conn));
    TAILQ_INSERT_TAIL(&all, conn, of_all);
    count++;
    server_count += conn->is_server;
    if (fd >= 0)
        conn_connect(conn, fd);
    return conn;
}

void conn_connect(struct conn *conn, int fd)
{
    socket_prepare(fd, conn->is_server);
    conn->fd = fd;
    event_assign(conn->readable, broker.loop, fd, EV_READ | EV_PERSIST, mark_ready, conn);
    event_assign(conn->writable, broker.loop, fd, EV_WRITE | EV_PERSIST, on_writable, conn);
    watch(conn->is_server ? conn->writable : conn->readable, true);
}

void conn_set_handler(struct conn *conn, const struct handler *handler, void *context)
{
    if (conn->handler->on_free)
        conn->handler->on_free(conn);
    free(conn->context);
    conn->handler = handler;
    conn->context = context;
}

static void conn_free(struct conn *conn)
{
    conn->on_gone(conn);
    conn_set_handler(conn, NULL, NULL);
    seal_joined();
    send_wire();
    TAILQ_REMOVE(&all, conn, of_all);
    count--;
    if (conn->is_ready)
        TAILQ_REMOVE(&ready, conn, of_ready);
    for (size_t i = batch.taken; i < batch.count; i++)
        batch.pieces[i].conn = batch.pieces[i].conn == conn ? NULL : batch.pieces[i].conn;
    if (conn->is_growing)
        socket_give_up_growth();
    event_free(conn->readable);
    event_free(conn->writable);
    queue_free(&conn->out);
    queue_free(&conn->held);
    SSL_free(conn->tls);
    free(conn);
}

void conns_flush(void)
{
    for (struct conn *conn; (conn = TAILQ_FIRST(&dirty));) {
        TAILQ_REMOVE(&dirty, conn, of_dirty);
        if (conn_is_closed(conn)) {
            conn_free(conn);
            continue;
        }
        conn->is_dirty = false;
        flush(conn);
    }
}

void conns_make_room(void)
{
    for (struct conn *conn = TAILQ_FIRST(&all); conn && server_count >= budget.servers;
         conn = TAILQ_NEXT(conn, of_all))
        if (conn->is_server && LIST_EMPTY(&conn->sides))
            advance(conn, CONN_CLOSES);
}

static void time_out(struct conn *conn)
{
    if (conn->state == CONN_CONNECTING) {
        end_connecting(conn, ETIMEDOUT);
        return;
    }
    if (conn->handler->on_timeout && conn_is_in_use(conn))
        conn->handler->on_timeout(conn);
    conn->error = conn->error ?: ETIMEDOUT;
    if (conn->state == CONN_OPEN && LIST_EMPTY(&conn->sides))
        conn_finish(conn);
    else
        advance(conn, CONN_CLOSES);
}

size_t conns_expire(void)
{
    struct conn *conn;

    TAILQ_FOREACH (conn, &all, of_all) {
        /* A client may take as long over the end of a reply as over the rest. */
        bool is_reading = !conn->is_server && conn->out.len > 0;

        if (conn->handler->on_second && conn_is_in_use(conn))
            conn->handler->on_second(conn);
        if (conn->deadline_s && conn->deadline_s < broker.now_s && !conn_is_closed(conn) &&
            !is_reading)
            time_out(conn);
    }
    return count;
}
