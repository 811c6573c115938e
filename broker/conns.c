#include "broker/budget.h"
#include "broker/conn_parts.h"
#include "broker/sockets.h"

static struct conns all = TAILQ_HEAD_INITIALIZER(all);

static void on_writable(int fd, short what, void *arg)
{
    struct conn *conn = arg;

    if (conn->state == CONN_CONNECTING)
        reading_mark_ready(fd, what, conn);
    else
        conn_touch(conn);
}

struct conn *conn_new(int fd, const struct handler *handler)
{
    struct conn *conn = xcalloc(1, sizeof(*conn));

    conn->is_server = fd < 0;
    conn->state = conn->is_server ? CONN_CONNECTING : CONN_OPEN;
    conn->fd = -1;
    conn->taken_at_end = UINT64_MAX;
    conn->handler = handler;
    conn->readable = must(event_new(broker.loop, -1, 0, reading_mark_ready, conn));
    conn->writable = must(event_new(broker.loop, -1, 0, on_writable, conn));
    TAILQ_INSERT_TAIL(&all, conn, of_all);
    conn_counts.all++;
    conn_counts.servers += conn->is_server;
    if (fd >= 0)
        conn_connect(conn, fd);
    return conn;
}

void conn_connect(struct conn *conn, int fd)
{
    socket_prepare(fd, conn->is_server);
    conn->fd = fd;
    event_assign(conn->readable, broker.loop, fd, EV_READ | EV_PERSIST, reading_mark_ready, conn);
    event_assign(conn->writable, broker.loop, fd, EV_WRITE | EV_PERSIST, on_writable, conn);
    conn_watch(conn->is_server ? conn->writable : conn->readable, true);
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
    wire_seal();
    wire_send();
    TAILQ_REMOVE(&all, conn, of_all);
    conn_counts.all--;
    reading_forget(conn);
    event_free(conn->readable);
    event_free(conn->writable);
    queue_free(&conn->out);
    queue_free(&conn->held);
    SSL_free(conn->tls);
    free(conn);
}

void conns_flush(void)
{
    for (struct conn *conn; (conn = TAILQ_FIRST(&dirty_conns));) {
        TAILQ_REMOVE(&dirty_conns, conn, of_dirty);
        if (conn_is_closed(conn)) {
            conn_free(conn);
            continue;
        }
        conn->is_dirty = false;
        wire_flush(conn);
    }
}

void conns_make_room(void)
{
    for (struct conn *conn = TAILQ_FIRST(&all); conn && conn_counts.servers >= budget.servers;
         conn = TAILQ_NEXT(conn, of_all))
        if (conn->is_server && LIST_EMPTY(&conn->sides))
            conn_advance(conn, CONN_CLOSES);
}

static void time_out(struct conn *conn)
{
    if (conn->state == CONN_CONNECTING) {
        reading_give_up_address(conn, ETIMEDOUT);
        return;
    }
    if (conn->handler->on_timeout && conn_is_in_use(conn))
        conn->handler->on_timeout(conn);
    conn->error = conn->error ?: ETIMEDOUT;
    if (conn->state == CONN_OPEN && LIST_EMPTY(&conn->sides))
        conn_finish(conn);
    else if (conn_is_in_use(conn))
        conn_abort(conn, ETIMEDOUT);
    else
        conn_advance(conn, CONN_CLOSES);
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
    return conn_counts.all;
}
