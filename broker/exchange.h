/*
 * One request and its response, or one tunnel. It has one side on the client's connection and one
 * on a server's. What one side receives, the other's handler sends; nothing waits here but a body
 * that the other cannot take yet, and whoever sends that is then made to wait.
 */
#pragma once

#include "broker/screen.h"

/* Of a request's body that is kept for the gate, or to be sent again. */
#define KEPT_BODY_MAX (1U << 20)
#define NOT_SENT UINT64_MAX

struct side {
    struct exchange *exchange;
    struct side *peer;
    struct conn *conn; /* NULL once it has left */
    LIST_ENTRY(side) of_conn;

    /* What it has received. */
    struct head head, trailers;
    bool has_head, has_ended;
    const struct head *ending; /* once all is passed on to its peer: the trailers that may follow */
    bool is_ragged;            /* it has ended, with no sign that this was all */
    size_t received, unacknowledged, extra_window; /* HTTP/2 */

    /* What it sends. */
    struct queue pending;
    uint64_t sent_from; /* where on its connection a request starts; or NOT_SENT */
    uint64_t stop_s;    /* when a client that has its answer is told to stop sending; or 0 */
    bool has_sent_head; /* a final one */
    bool is_sent;       /* to its end */
    bool is_chunked;
    int32_t stream;
};

struct exchange {
    struct side client, server;
    TAILQ_ENTRY(exchange) of_all, of_held, of_waiting;
    enum {
        PLACE_NOT_ASKED,
        PLACE_AWAITED,
        PLACE_TAKEN
    } place;
    /* What goes into the request as it is written afresh. */
    const char *path; /* with the query, in the client's head; for CONNECT, NULL */
    bool shows_port;
    struct queue body;
    struct log_request *record; /* until it is stored; or NULL */
    bool has_whole_body;        /* all that has come is in `body` */
    bool is_sending;            /* a server's connection takes the body as it comes */
    bool is_held;               /* the gate waits for its body */
    bool has_reading_body;      /* as in struct request */
    struct screen *screen;      /* for its reply; or NULL */
    bool is_answered;           /* by the broker itself */
    bool is_cancelled;
    bool has_heard; /* some of a reply, from its present server */
    /* How its server's side has left. */
    bool is_unseen;      /* the server is known not to have acted on it */
    bool was_idle;       /* see failure_may_be_idleness() */
    uint32_t reset_code; /* of HTTP/2 */
    uint8_t interim_count, tries, vain_tries;
};

struct exchange *exchange_new(struct conn *client);
/* Gives it a screen, for the gate to fill in. */
struct screen *exchange_screen(struct exchange *exchange);
/* Keeps its body for the client's on_body. */
void exchange_hold(struct exchange *exchange);
/* Puts its server's side on a connection. If that is ready, exchange_send() must follow. */
void exchange_join(struct exchange *exchange, struct conn *server);
/* Sends the request, as far as it has come. */
void exchange_send(struct exchange *exchange);
/* Leaves any server, and answers with a text. The rest of the request is dropped. */
void exchange_answer(struct exchange *exchange, unsigned status, const char *text);
/* Cuts it short on both sides. */
void exchange_cancel(struct exchange *exchange);
/* What must go before its path, which a URL may leave out. */
static inline const char *exchange_root(const struct exchange *exchange)
{
    return exchange->path && exchange->path[0] != '/' && exchange->path[0] != '*' ? "/" : "";
}

const char *exchange_method(const struct exchange *exchange);
/* HOST, with :PORT if the client showed one. */
#define AUTHORITY_SIZE (NAME_LEN_MAX + sizeof(":65535"))
const char *exchange_authority(const struct exchange *exchange, const struct client *client,
                               char text[AUTHORITY_SIZE]);

/* For handlers: what a side has received. A response's head may be an interim one. */
void side_got_head(struct side *side);
void side_got_data(struct side *side, const char *data, size_t len);
void side_got_end(struct side *side);
/* It is done with its connection. `was_unseen` says that the server did not act on the request. */
void side_leave(struct side *side, bool was_unseen);
/* Only takes it off its connection. */
void side_unlink(struct side *side);
/* Tells its handler whether it may receive. */
void side_update_flow(struct side *source);
/* As a handler's set_flow, where a connection has one side at a time. */
void side_pause_conn(struct side *side, bool may_receive);
/* Whether its peer has gone, so that the side cannot end well. */
bool side_is_abandoned(const struct side *side);

/* As a connection's on_drained, and for its on_gone. */
void exchanges_resume(struct conn *conn);
void exchanges_leave(struct conn *conn);
/* Whether so many bodies wait that no more should come unasked. */
bool exchanges_are_clogged(void);
/* Frees those that have ended, and lets held bodies go on where there is room. */
void exchanges_settle(void);
/* For want of memory. Returns false if there is none. */
bool exchanges_end_heaviest(void);
