#include "broker/sockets.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#define UNSENT_BYTES (64 << 10)
#define RECEIVING_BYTES (128 << 10) /* the kernel doubles it */
#define GROWING_MAX 16
/* A client's own probes end at the broker. This is more often than any common client's. */
#define PROBE_SECONDS 15
#define PROBES_MAX 20

static size_t growing;

static void set(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof(value));
}

void socket_prepare(int fd, bool is_to_server)
{
    set(fd, IPPROTO_TCP, TCP_NODELAY, true);
    set(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_BYTES);
    if (!is_to_server) {
        /* Loopback has no congestion, and this is the cheapest way of finding none. */
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
        set(fd, SOL_SOCKET, SO_RCVBUF, RECEIVING_BYTES);
        return;
    }
    set(fd, SOL_SOCKET, SO_KEEPALIVE, true);
    set(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_SECONDS);
    set(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_SECONDS);
    set(fd, IPPROTO_TCP, TCP_KEEPCNT, PROBES_MAX);
}

/* Left to itself, a buffer grows to megabytes, all of which fill once its reader stops. */
bool socket_ask_for_growth(int fd)
{
    if (growing < GROWING_MAX)
        return ++growing;
    set(fd, SOL_SOCKET, SO_RCVBUF, RECEIVING_BYTES);
    return false;
}

void socket_give_up_growth(void)
{
    growing--;
}

uint64_t socket_acknowledged(int fd)
{
    struct tcp_info info = {0};

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info.tcpi_bytes_acked ? info.tcpi_bytes_acked - 1 : UINT64_MAX; /* less the SYN */
}

void socket_reset_at_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}
