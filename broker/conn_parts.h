/*
 * Between the four files behind broker/conn.h, each of which calls only those before it: conn.c has
 * the states, wire.c writes, reading.c reads, and conns.c makes, ends and frees them.
 */
#pragma once

#include "broker/conn.h"

#define READ_BYTES (64U << 10)
#define LINGER_SECONDS 5
/*
 * Reading, working and sending each go through up to this many connections at a time, since a
 * system call leaves the processor's caches cold.
 */
#define BATCH_MAX 64

struct piece {
    struct conn *conn;
    const char *data;
    ssize_t len; /* for a read, 0 or a negative errno too */
};

TAILQ_HEAD(conns, conn);
extern struct conns dirty_conns;
extern struct conn_counts {
    size_t all, servers; /* the second, of those that are not closed */
} conn_counts;

/* Makes a transition, and does what the new state asks for. */
void conn_advance(struct conn *conn, enum conn_event event);
void conn_watch(struct event *event, bool wanted);
bool conn_may_read(const struct conn *conn);
void conn_resume_reading(struct conn *conn);
void conn_drop_socket(struct conn *conn);

/* Bytes as they are to be sent. */
void wire_put(struct conn *conn, const char *data, size_t len);
/* These two go for all connections: the first ends a record of TLS, and the second sends. */
void wire_seal(void);
void wire_send(void);
void wire_flush(struct conn *conn);

/* For libevent. Nothing is read until the loop has looked at the clock. */
void reading_mark_ready(int fd, short what, void *arg);
void reading_give_up_address(struct conn *conn, int error);
/* For one that is about to be freed. */
void reading_forget(struct conn *conn);
