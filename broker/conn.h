/*
 * One connection: its socket, its TLS and its buffers. Writing calls no handler, and closing only
 * marks. conns_flush() does the rest, so no callback ever frees what its caller holds.
 *
 * conn_next() makes these transitions, and nothing else changes the state. Any other event leaves
 * the state as it is.
 *
 *   Event      When                                              From             To
 *   CONNECTED  the server has accepted it                        CONNECTING       OPEN
 *   SHUTS      conn_shut(), or the server has stopped reading    OPEN             SHUTTING
 *   FINISHES   conn_finish()                                     OPEN, SHUTTING   FINISHING
 *                                                                SHUT             LINGERING
 *   ALL_SENT   nothing is queued any more                        SHUTTING         SHUT
 *                                                                FINISHING        LINGERING
 *   CLOSES     conn_abort(), an error or a deadline; or the      CONNECTING       UNREACHED
 *              peer of one that lingers has ended too            any other live   CLOSED
 *
 * The peer ends its own direction at any time, so `input` is apart from the state.
 */
#pragma once

#include <openssl/ssl.h>
#include <sys/queue.h>

#include "broker/broker.h"
#include "broker/queue.h"

/* With this much unsent, whoever fills a buffer is made to wait. */
#define BUFFER_HIGH_BYTES (16U << 10)
#define RECORD_BYTES (16U << 10) /* the most that a record of TLS holds */

#define TLS_SUITES "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"

struct conn;
struct side;

/* What speaks a connection's protocol, for now. Any of these may be NULL but on_data. */
struct handler {
    void (*on_ready)(struct conn *conn); /* it is connected, or its handshake is done */
    void (*on_data)(struct conn *conn, const char *data, size_t len);
    void (*on_end)(struct conn *conn);     /* the peer will send no more; without it, that closes */
    void (*on_flush)(struct conn *conn);   /* the moment to write what it has held back */
    void (*on_timeout)(struct conn *conn); /* it is ended afterwards */
    void (*on_second)(struct conn *conn);
    /* Connecting has failed, and it has no socket. This tries another, or aborts it. */
    void (*on_unreached)(struct conn *conn, int error);
    void (*on_free)(struct conn *conn); /* for what its context holds */

    /* For broker/exchange.h. The first three pass on what the side's peer has received. */
    void (*send_head)(struct side *side);
    void (*send_data)(struct side *side, const char *data, size_t len);
    void (*send_end)(struct side *side);
    void (*set_flow)(struct side *side, bool may_receive);
    /* Leaves the exchange if that is over, or cuts it short if the peer is gone. */
    void (*end_if_over)(struct side *side);
};

/* In this order, so that a comparison says how far it has come. */
enum conn_state {
    CONN_CONNECTING, /* it has no socket yet, or waits for the server */
    CONN_OPEN,
    CONN_SHUTTING,  /* it queues no more, and ends its direction once all is sent */
    CONN_SHUT,      /* it has done that, and still receives */
    CONN_FINISHING, /* as SHUTTING, and what it receives is dropped */
    CONN_LINGERING, /* as SHUT, likewise: the peer has a few seconds to read the rest */
    CONN_CLOSED,    /* it is freed after this event */
    CONN_UNREACHED, /* the same, and no server has seen it */
};

enum conn_event {
    CONN_CONNECTED,
    CONN_SHUTS,
    CONN_FINISHES,
    CONN_ALL_SENT,
    CONN_CLOSES,
};

enum conn_input {
    INPUT_OPEN,
    INPUT_END_HELD, /* the peer has ended its direction, and the handler is yet to be told */
    INPUT_ENDED,
};

struct conn {
    enum conn_state state;
    enum conn_input input;
    /* Why it was closed: 0, or an errno. EPROTO stands for TLS, and EBADMSG for HTTP. */
    int error;
    int send_error;      /* that conns_flush() has yet to act on */
    uint64_t deadline_s; /* or 0 */
    uint64_t since_s;    /* when that was set */
    bool is_ragged;      /* its input has ended without the close_notify of TLS */
    bool has_heard;      /* something inside TLS */
    bool is_paused;      /* it reads nothing, until the other connection takes more */
    bool is_holding;     /* what it reads goes into `held` */
    bool is_dirty;       /* conns_flush() will come to it */
    bool is_ready;       /* and conns_read_next() */
    bool is_growing;     /* see socket_ask_for_growth() */

    const struct handler *handler;
    void *context;         /* the handler's */
    struct client *client; /* whose it is, or NULL once that has gone */
    /* Called when it has been flushed, and before it is freed. */
    void (*on_drained)(struct conn *conn);
    void (*on_gone)(struct conn *conn);
    LIST_HEAD(, side) sides;
    size_t side_count;
    size_t queued;           /* bytes of heads that its handler has yet to write */
    size_t awaiting, placed; /* of a client's sides: see broker/places.h */
    bool is_server;          /* it goes to a server */
    bool is_retired;         /* it takes no further exchange, though it may be open */
    bool has_served;         /* an exchange before the present ones */
    bool has_waiters;        /* somebody waits for `out` to drain */

    int fd;
    SSL *tls;
    struct queue out; /* what the socket has not taken, as it goes on the wire */
    struct queue held;
    /* Bytes on the wire: all, those since the last flush, and those that came. */
    uint64_t written, unflushed, received;
    uint64_t taken_at_end; /* how many a server had when it ended its direction; or UINT64_MAX */
    const char *unread;    /* what OpenSSL has yet to read */
    size_t unread_len;
    struct event *readable, *writable;
    LIST_ENTRY(conn) of_client;
    TAILQ_ENTRY(conn) of_all, of_dirty, of_ready;
};

enum conn_state conn_next(enum conn_state state, enum conn_event event);

static inline bool conn_is_closed(const struct conn *conn)
{
    return conn->state >= CONN_CLOSED;
}

/* Whether its handler still gets what it receives. */
static inline bool conn_is_in_use(const struct conn *conn)
{
    return conn->state < CONN_FINISHING;
}

/* Takes over `fd`, which is a client's. With -1 it is for a server, and waits for conn_connect().
 */
struct conn *conn_new(int fd, const struct handler *handler);
/* Takes over a socket that has begun to connect. */
void conn_connect(struct conn *conn, int fd);
/* Takes over `tls`. The handshake begins with `early`, which has been read already. */
void conn_start_tls(struct conn *conn, SSL *tls, const char *early, size_t len);
/* Frees the context of the handler that it had. */
void conn_set_handler(struct conn *conn, const struct handler *handler, void *context);

void conn_write(struct conn *conn, const void *data, size_t len);

static inline void conn_print(struct conn *conn, const char *text)
{
    conn_write(conn, text, strlen(text));
}

/* With 0, it has no deadline. */
void conn_allow_seconds(struct conn *conn, unsigned seconds);
/* Has on_flush called soon. */
void conn_touch(struct conn *conn);
bool conn_is_congested(const struct conn *conn);
void conn_pause(struct conn *conn, bool is_paused);
/* Keeps these bytes, and all that follow, from on_data until conn_release(). */
void conn_hold(struct conn *conn, const char *data, size_t len);
void conn_release(struct conn *conn);

/* Ends our direction, after what is queued. With `is_ragged`, TLS does not say that this is all. */
void conn_shut(struct conn *conn, bool is_ragged);
/* The same, and closes once the peer has had time to read that. Nothing more is passed on. */
void conn_finish(struct conn *conn);
/* At once, with a reset, so that nobody takes a part for the whole. What is queued is not sent. */
void conn_abort(struct conn *conn, int error);
/* The same, after whatever the socket takes at once. */
void conn_cut(struct conn *conn, int error);

/* Reads from one that has something. Returns false if none has. */
bool conns_read_next(void);
void conns_flush(void);
/* Before one more to a server: at the limit, closes the oldest that has nothing under way. */
void conns_make_room(void);
/* Once a second. Ends those whose deadline has passed, and returns how many are open. */
size_t conns_expire(void);
