#include "base/message.h"

#include <sys/socket.h>

#include "base/util.h"

union fd_buffer {
    char bytes[CMSG_SPACE(MESSAGE_FDS_MAX * sizeof(int))];
    struct cmsghdr aligned;
};

ssize_t message_send(int socket, const void *data, size_t len, const int *fds, size_t fd_count)
{
    union fd_buffer buffer = {0};
    struct iovec part = {(void *)data, len};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};

    if (fd_count > MESSAGE_FDS_MAX)
        return -EINVAL;
    if (fd_count > 0) {
        message.msg_control = &buffer;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        buffer.aligned.cmsg_level = SOL_SOCKET;
        buffer.aligned.cmsg_type = SCM_RIGHTS;
        buffer.aligned.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        memcpy(buffer.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
    }
    ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL));

    return sent < 0 ? -errno : sent;
}

ssize_t message_receive(int socket, void *data, size_t size, struct message_fds *fds)
{
    union fd_buffer buffer = {0};
    struct iovec part = {data, size};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &buffer,
                             .msg_controllen = sizeof(buffer)};
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));

    fds->count = 0;
    if (got < 0)
        return -errno;
    if (message.msg_controllen > 0 && buffer.aligned.cmsg_level == SOL_SOCKET &&
        buffer.aligned.cmsg_type == SCM_RIGHTS) {
        fds->count = (buffer.aligned.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->fd, buffer.bytes + CMSG_LEN(0), fds->count * sizeof(int));
    }
    if (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) {
        message_fds_close(fds);
        return -EMSGSIZE;
    }
    return got;
}

void message_fds_close(struct message_fds *fds)
{
    while (fds->count > 0)
        close_at(&fds->fd[--fds->count]);
}
