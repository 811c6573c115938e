#include "broker/conn_parts.h"

#include "broker/sockets.h"

struct conns dirty_conns = TAILQ_HEAD_INITIALIZER(dirty_conns);
struct conn_counts conn_counts;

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
        TAILQ_INSERT_TAIL(&dirty_conns, conn, of_dirty);
    conn->is_dirty = true;
}

void conn_allow_seconds(struct conn *conn, unsigned seconds)
{
    conn->since_s = broker.now_s;
    conn->deadline_s = seconds ? broker.now_s + seconds : 0;
}

void conn_watch(struct event *event, bool wanted)
{
    bool is_watched = event_pending(event, EV_READ | EV_WRITE, NULL);

    if (is_watched != wanted && (wanted ? event_add(event, NULL) : event_del(event)) < 0)
        must(NULL);
}

bool conn_may_read(const struct conn *conn)
{
    bool waits = conn->is_paused || (conn->is_holding && conn->held.len > 0);

    return conn->state != CONN_CONNECTING && !conn_is_closed(conn) && conn->input == INPUT_OPEN &&
           !(waits && conn_is_in_use(conn));
}

/* One that may not read stays watched until something comes, which mostly nothing does. */
void conn_resume_reading(struct conn *conn)
{
    if (conn_may_read(conn))
        conn_watch(conn->readable, true);
}

void conn_drop_socket(struct conn *conn)
{
    conn_watch(conn->readable, false);
    conn_watch(conn->writable, false);
    close_at(&conn->fd);
}

void conn_advance(struct conn *conn, enum conn_event event)
{
    enum conn_state before = conn->state;

    conn->state = conn_next(before, event);
    if (conn->state == before)
        return;
    conn_resume_reading(conn);
    conn_touch(conn);
    if (event == CONN_ALL_SENT)
        shutdown(conn->fd, SHUT_WR);
    if (event == CONN_CLOSES) {
        conn_counts.servers -= conn->is_server;
        conn_drop_socket(conn);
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
    conn_advance(conn, CONN_CLOSES);
}
