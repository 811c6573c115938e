/*
 * Bytes that wait, in one piece. An evbuffer rounds each piece up to a power of two, which doubles
 * what a record of TLS takes, and with it what a thousand stopped readers do.
 */
#pragma once

#include "base/util.h"

/* Zeroed, it is empty. An empty one holds no memory. */
struct queue {
    char *room;
    size_t size, start, len;
};

void queue_add(struct queue *queue, const void *data, size_t len);
/* From its start. */
void queue_drop(struct queue *queue, size_t len);
void queue_free(struct queue *queue);
/* Leaves it empty. */
struct queue queue_take(struct queue *queue);

static inline const char *queue_bytes(const struct queue *queue)
{
    return queue->room ? queue->room + queue->start : "";
}
