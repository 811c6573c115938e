/* Sending and receiving on a Unix socket, with descriptors. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#define MESSAGE_FDS_MAX 8

struct message_fds {
    int fd[MESSAGE_FDS_MAX];
    size_t count;
};

/* One sendmsg(), without SIGPIPE. Returns the bytes sent or a negative errno. */
ssize_t message_send(int socket, const void *data, size_t len, const int *fds, size_t fd_count);
/* One recvmsg(). -EMSGSIZE, with nothing left open, if data or descriptors were cut off. */
ssize_t message_receive(int socket, void *data, size_t size, struct message_fds *fds);
/* Closes those that were not taken with take_fd(). */
void message_fds_close(struct message_fds *fds);
