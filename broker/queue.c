#include "broker/queue.h"

#include <sys/param.h>

void queue_add(struct queue *queue, const void *data, size_t len)
{
    if (len == 0)
        return;
    /* Both steps are in proportion to its length, so a byte is moved only a few times. */
    if (queue->start + queue->len + len > queue->size && queue->start > queue->len / 4) {
        memmove(queue->room, queue->room + queue->start, queue->len);
        queue->start = 0;
    }
    if (queue->start + queue->len + len > queue->size) {
        queue->size = MAX(queue->start + queue->len + len, queue->size + queue->size / 4);
        queue->room = xreallocarray(queue->room, queue->size, 1);
    }
    memcpy(queue->room + queue->start + queue->len, data, len);
    queue->len += len;
}

void queue_drop(struct queue *queue, size_t len)
{
    queue->start += len;
    queue->len -= len;
    if (queue->len == 0)
        queue_free(queue);
}

void queue_free(struct queue *queue)
{
    if (queue->room)
        free(queue_take(queue).room);
}

struct queue queue_take(struct queue *queue)
{
    struct queue taken = *queue;

    *queue = (struct queue){0};
    return taken;
}
