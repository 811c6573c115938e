#include "broker/conn.h"

#include <netinet/tcp.h>
#include <openssl/err.h>
#include <sys/param.h>

#define READ_BYTES (64U << 10)
#define SMALL_WRITE_BYTES 4096
#define LINGER_SECONDS 5

static LIST_HEAD(, conn) all;
static TAILQ_HEAD(, conn) dirty = TAILQ_HEAD_INITIALIZER(dirty);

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

static void watch(struct event *event, bool wanted)
{
    bool is_watched = event_pending(event, EV_READ | EV_WRITE, NULL);

    if (is_watched != wanted && (wanted ? event_add(event, NULL) : event_del(event)) < 0)
        must(NULL);
}

/* One that is holding goes on reading until something comes, which mostly nothing does. */
static void update_reading(struct conn *conn)
{
    bool waits = conn->is_paused || (conn->is_holding && evbuffer_get_length(conn->held) > 0);

    watch(conn->readable, conn->state != CONN_CONNECTING && !conn_is_closed(conn) &&
                              conn->input == INPUT_OPEN && !(waits && conn_is_in_use(conn)));
}

/* Makes a transition, and does what the new state asks for. */
static void advance(struct conn *conn, enum conn_event event)
{
    enum conn_state before = conn->state;

    conn->state = conn_next(before, event);
    if (conn->state == before)
        return;
    update_reading(conn);
    conn_touch(conn);
    if (event == CONN_ALL_SENT)
        shutdown(conn->fd, SHUT_WR);
    if (event == CONN_CLOSES) {
        watch(conn->writable, false);
        close_at(&conn->fd);
    } else if (!conn_is_in_use(conn)) {
        conn->deadline_s =
            broker.now_s + (conn->state == CONN_LINGERING ? LINGER_SECONDS : IDLE_SECONDS);
    }
}

void conn_abort(struct conn *conn, int error)
{
    if (conn_is_closed(conn))
        return;
    conn->error = error;
    setsockopt(conn->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    advance(conn, CONN_CLOSES);
}

static void add(struct evbuffer *buffer, const void *data, size_t len)
{
    if (evbuffer_add(buffer, data, len) < 0)
        must(NULL);
}

/* ---- Reading ---- */

static void deliver(struct conn *conn, const char *data, size_t len)
{
    if (conn->is_holding)
        conn_hold(conn, data, len);
    else if (conn_is_in_use(conn))
        conn->handler->on_data(conn, data, len);
}

static void deliver_end(struct conn *conn)
{
    bool is_held = conn->is_holding && evbuffer_get_length(conn->held) > 0;

    conn->input = is_held ? INPUT_END_HELD : INPUT_ENDED;
    update_reading(conn);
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
    ERR_clear_error();
    if (error == SSL_ERROR_ZERO_RETURN) {
        deliver_end(conn);
        return;
    }
    /* The alert tells a client why. */
    evbuffer_write(conn->out, conn->fd);
    conn->error = EPROTO;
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
           (result = SSL_read(conn->tls, plain, sizeof(plain))) > 0)
        deliver(conn, plain, (size_t)result);
    if (result <= 0)
        on_tls_stopped(conn, result);
    conn->unread_len = 0;
}

static void on_readable(int fd, short what UNUSED, void *arg)
{
    static char buffer[READ_BYTES];
    struct conn *conn = arg;
    ssize_t len = recv(fd, buffer, sizeof(buffer), 0);

    if (len > 0 && conn->tls && conn_is_in_use(conn))
        feed_tls(conn, buffer, (size_t)len);
    else if (len > 0 && conn_is_in_use(conn))
        deliver(conn, buffer, (size_t)len);
    else if (len == 0)
        deliver_end(conn);
    else if (len < 0 && errno != EAGAIN)
        conn_abort(conn, errno);
}

void conn_pause(struct conn *conn, bool is_paused)
{
    conn->is_paused = is_paused;
    update_reading(conn);
}

void conn_hold(struct conn *conn, const char *data, size_t len)
{
    conn->is_holding = true;
    if (len > 0)
        add(conn->held, data, len);
    update_reading(conn);
}

void conn_release(struct conn *conn)
{
    size_t len = evbuffer_get_length(conn->held);
    AUTO_FREE char *data = len > 0 ? xcalloc(len, 1) : NULL;

    conn->is_holding = false;
    if (len > 0) {
        evbuffer_remove(conn->held, data, len);
        deliver(conn, data, len);
    }
    update_reading(conn);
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

static void queue(struct conn *conn, const void *data, size_t len)
{
    if (!conn->tls)
        add(conn->out, data, len);
    else if (!conn_is_closed(conn) && SSL_write(conn->tls, data, (int)len) <= 0)
        on_tls_stopped(conn, -1);
}

static void queue_joined(void)
{
    for (size_t len; (len = joined.len) > 0;) {
        joined.len = 0;
        queue(joined.conn, joined.bytes, len);
    }
}

void conn_write(struct conn *conn, const void *data, size_t len)
{
    if (conn->state > CONN_OPEN || len == 0)
        return;
    if (joined.conn != conn || len > SMALL_WRITE_BYTES || joined.len + len > RECORD_BYTES)
        queue_joined();
    if (len > SMALL_WRITE_BYTES) {
        queue(conn, data, len);
    } else {
        memcpy(joined.bytes + joined.len, data, len);
        joined.conn = conn;
        joined.len += len;
    }
    conn_touch(conn);
}

void conn_print(struct conn *conn, const char *text)
{
    conn_write(conn, text, strlen(text));
}

bool conn_is_congested(const struct conn *conn)
{
    return evbuffer_get_length(conn->out) > BUFFER_HIGH_BYTES;
}

void conn_shut(struct conn *conn)
{
    queue_joined();
    if (conn->tls && conn->state == CONN_OPEN && SSL_shutdown(conn->tls) < 0)
        ERR_clear_error();
    advance(conn, CONN_SHUTS);
}

void conn_finish(struct conn *conn)
{
    conn_shut(conn);
    advance(conn, CONN_FINISHES);
}

static void on_writable(int fd, short what UNUSED, void *arg)
{
    struct conn *conn = arg;
    int error = 0;

    conn_touch(conn);
    if (conn->state != CONN_CONNECTING)
        return;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    if (error) {
        conn_abort(conn, error);
        return;
    }
    advance(conn, CONN_CONNECTED);
    conn->handler->on_ready(conn);
}

/* One piece mostly is all, and send() is the shortest way through the kernel. */
static ssize_t send_some(struct conn *conn)
{
    struct evbuffer_iovec piece;

    if (evbuffer_peek(conn->out, -1, NULL, &piece, 1) != 1 ||
        piece.iov_len < evbuffer_get_length(conn->out))
        return evbuffer_write(conn->out, conn->fd);
    ssize_t sent = send(conn->fd, piece.iov_base, piece.iov_len, 0);

    return sent > 0 ? evbuffer_drain(conn->out, (size_t)sent) : sent;
}

static void flush(struct conn *conn)
{
    if (conn->handler->on_flush && conn_is_in_use(conn))
        conn->handler->on_flush(conn);
    queue_joined();
    if (conn_is_closed(conn) || conn->state == CONN_CONNECTING)
        return;
    bool was_congested = conn_is_congested(conn);

    if (evbuffer_get_length(conn->out) > 0 && send_some(conn) < 0 && errno != EAGAIN) {
        /* A server that has stopped reading may still have said why. */
        if (!conn->is_server || conn->input != INPUT_OPEN ||
            (errno != EPIPE && errno != ECONNRESET)) {
            conn_abort(conn, errno);
            return;
        }
        evbuffer_drain(conn->out, SIZE_MAX);
        advance(conn, CONN_SHUTS);
    }
    bool is_empty = evbuffer_get_length(conn->out) == 0;

    watch(conn->writable, !is_empty);
    if (is_empty)
        advance(conn, CONN_ALL_SENT);
    if (conn->state == CONN_LINGERING && conn->input != INPUT_OPEN)
        advance(conn, CONN_CLOSES);
    else if (was_congested && !conn_is_congested(conn))
        conn_touch(conn); /* its handler may have more */
    if (conn->has_waiters && !conn_is_closed(conn) && !conn_is_congested(conn))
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
    struct conn *conn = BIO_get_data(bio);

    add(conn->out, data, (size_t)len);
    conn_touch(conn);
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

    queue_joined(); /* what was written before this goes in the clear */
    BIO_set_data(bio, conn);
    SSL_set_bio(tls, bio, bio);
    conn->tls = tls;
    /* It came in the clear, and must not pass for what the verified peer said. */
    if (evbuffer_get_length(conn->held) > 0)
        conn_abort(conn, EPROTO);
    else
        feed_tls(conn, early, len);
}

/* ---- Life ---- */

struct conn *conn_new(int fd, const struct handler *handler)
{
    struct conn *conn = xcalloc(1, sizeof(*conn));

    conn->state = fd < 0 ? CONN_CONNECTING : CONN_OPEN;
    conn->fd = -1;
    conn->handler = handler;
    conn->out = must(evbuffer_new());
    conn->held = must(evbuffer_new());
    conn->readable = must(event_new(broker.loop, -1, 0, on_readable, conn));
    conn->writable = must(event_new(broker.loop, -1, 0, on_writable, conn));
    LIST_INSERT_HEAD(&all, conn, of_all);
    if (fd >= 0)
        conn_connect(conn, fd);
    return conn;
}

void conn_connect(struct conn *conn, int fd)
{
    if (fd < 0) {
        conn_abort(conn, -fd);
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    conn->fd = fd;
    event_assign(conn->readable, broker.loop, fd, EV_READ | EV_PERSIST, on_readable, conn);
    event_assign(conn->writable, broker.loop, fd, EV_WRITE | EV_PERSIST, on_writable, conn);
    update_reading(conn);
    watch(conn->writable, conn->state == CONN_CONNECTING);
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
    queue_joined();
    LIST_REMOVE(conn, of_all);
    event_free(conn->readable);
    event_free(conn->writable);
    evbuffer_free(conn->out);
    evbuffer_free(conn->held);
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

size_t conns_expire(void)
{
    struct conn *conn;
    size_t count = 0;

    LIST_FOREACH (conn, &all, of_all) {
        count++;
        if (!conn->deadline_s || conn->deadline_s >= broker.now_s || conn_is_closed(conn))
            continue;
        if (conn->handler->on_timeout && conn_is_in_use(conn))
            conn->handler->on_timeout(conn);
        conn->error = ETIMEDOUT;
        advance(conn, CONN_CLOSES);
    }
    return count;
}
