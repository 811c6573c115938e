/* uring tcp|udp ADDRESS PORT: connects, or sends a datagram, through io_uring. Exits with errno. */
#include <arpa/inet.h>
#include <liburing.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    struct sockaddr_in to = {.sin_family = AF_INET};
    struct iovec data = {"x", 1};
    struct msghdr message = {
        .msg_name = &to, .msg_namelen = sizeof(to), .msg_iov = &data, .msg_iovlen = 1};
    struct io_uring ring;
    struct io_uring_cqe *done = NULL;

    if (argc != 4 || inet_pton(AF_INET, argv[2], &to.sin_addr) != 1 ||
        io_uring_queue_init(2, &ring, 0))
        return 255;
    to.sin_port = htons((uint16_t)strtoul(argv[3], NULL, 10));
    struct io_uring_sqe *job = io_uring_get_sqe(&ring);

    if (strcmp(argv[1], "tcp") == 0)
        io_uring_prep_connect(job, socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&to,
                              sizeof(to));
    else
        io_uring_prep_sendmsg(job, socket(AF_INET, SOCK_DGRAM, 0), &message, 0);
    job->flags |= IOSQE_ASYNC; /* from a kernel worker, not from this thread */
    if (io_uring_submit(&ring) != 1 || io_uring_wait_cqe(&ring, &done))
        return 255;
    return done->res < 0 ? -done->res : 0;
}
