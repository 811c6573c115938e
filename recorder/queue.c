#include "recorder/queue.h"

#include <sys/socket.h>
#include <sys/uio.h>

/* Room for 64 labels in which every byte is escaped. */
#define ABOUT_BYTES_MAX (1U << 18)

static int queue = -1;

void task_free(struct task *task)
{
    json_object_put(task->about);
    close_at(&task->policy);
    close_at(&task->file);
}

void queue_open(int socket)
{
    queue = socket;
}

bool queue_peek(struct task *task)
{
    static char about[ABOUT_BYTES_MAX];
    int fds[2] = {-1, -1};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds))];
    struct iovec parts[] = {{&task->message, sizeof(task->message)}, {about, sizeof(about)}};
    struct msghdr header = {.msg_iov = parts,
                            .msg_iovlen = COUNT(parts),
                            .msg_control = control,
                            .msg_controllen = sizeof(control)};
    ssize_t len = recvmsg(queue, &header, MSG_PEEK);

    /* A daemon that ends with receipts unread leaves this error before the rest of the queue. */
    if (len < 0 && errno == ECONNRESET)
        len = recvmsg(queue, &header, MSG_PEEK);
    if (len < (ssize_t)sizeof(task->message))
        return false;
    const struct cmsghdr *passed = CMSG_FIRSTHDR(&header);

    if (passed)
        memcpy(fds, CMSG_DATA(passed), passed->cmsg_len - CMSG_LEN(0));
    task->about = json_parse(about, (size_t)len - sizeof(task->message));
    task->policy = task->message.has_policy ? fds[0] : -1;
    task->file = fds[task->message.has_policy];
    lseek(task->file, 0, SEEK_SET); /* an earlier recorder may have read from it */
    return true;
}

void queue_pop(void)
{
    while (recv(queue, NULL, 0, 0) < 0 && errno == ECONNRESET)
        continue;
}

void queue_tell(const struct receipt *receipt, const char *text)
{
    struct iovec parts[] = {{(void *)receipt, sizeof(*receipt)},
                            {(void *)text, text ? strlen(text) : 0}};

    /* The message is still in the queue, so the next recorder will send its receipt. */
    if (writev(queue, parts, COUNT(parts)) < 0 && errno != EPIPE && errno != ECONNRESET)
        exit(STATUS_FAILED);
}
