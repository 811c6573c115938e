#include "loader/netns.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/file.h"

#define DNS_PORT_COUNT (65536 - DNS_PORT_MIN)
#define DNS_BACKLOG 64
#define BROKER_BACKLOG 4096
#define DNS_BUFFER_BYTES (1 << 20) /* for hundreds of threads that ask at once; taken only then */

int netns_of_socket(int socket)
{
    int fd = ioctl(socket, SIOCGSKNS);

    return fd < 0 ? -errno : fd;
}

static int daemons_netns(void)
{
    static int fd = -1;

    if (fd < 0)
        fd = file_open_netns(0);
    return fd;
}

static int enter(int netns)
{
    if (daemons_netns() < 0)
        return daemons_netns();
    return setns(netns, CLONE_NEWNET) < 0 ? -errno : 0;
}

static void leave(void)
{
    /* Anything that the daemon did next would happen inside a sandbox. */
    if (setns(daemons_netns(), CLONE_NEWNET) < 0)
        abort();
}

int netns_socket(int netns, int family, int type, int protocol)
{
    int fd = enter(netns);

    if (fd < 0)
        return fd;
    fd = socket(family, type | SOCK_CLOEXEC, protocol);
    if (fd < 0)
        fd = -errno;
    leave();
    return fd;
}

int netns_call(int netns, int (*call)(void *arg), void *arg)
{
    int result = enter(netns);

    if (result)
        return result;
    result = call(arg);
    leave();
    return result;
}

int netns_cookie(int netns, uint64_t *cookie)
{
    AUTO_FD int fd = netns_socket(netns, AF_INET, SOCK_DGRAM, 0);
    socklen_t len = sizeof(*cookie);

    if (fd < 0)
        return fd;
    return getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, cookie, &len) < 0 ? -errno : 0;
}

bool netns_is_hosts(int netns)
{
    struct stat asked, known;

    if (fstat(netns, &asked) < 0 || fstat(daemons_netns(), &known) < 0 ||
        asked.st_ino == known.st_ino)
        return true;
    return stat("/proc/1/ns/net", &known) == 0 && asked.st_ino == known.st_ino;
}

int netns_raise_loopback(int netns)
{
    AUTO_FD int fd = netns_socket(netns, AF_INET, SOCK_DGRAM, 0);
    struct ifreq request = {.ifr_name = "lo"};

    if (fd < 0)
        return fd;
    if (ioctl(fd, SIOCGIFFLAGS, &request) < 0)
        return -errno;
    if (request.ifr_flags & IFF_UP)
        return 0;
    request.ifr_flags |= IFF_UP;
    return ioctl(fd, SIOCSIFFLAGS, &request) < 0 ? -errno : 0;
}

static int open_one(bool v6, int type, uint16_t port, uint32_t tag)
{
    struct endpoint at = {.addr = addr_localhost(!v6), .port = port};
    struct sockaddr_storage address;
    socklen_t len = endpoint_to_sockaddr(&at, &address);
    AUTO_FD int fd = socket(address.ss_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int on = 1, is_tcp = type == SOCK_STREAM;

    /* An engine may bring `lo` up only later. */
    if (fd < 0 || setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof(on)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_PRIORITY, &tag, sizeof(tag)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &is_tcp, sizeof(is_tcp)) < 0 ||
        bind(fd, (struct sockaddr *)&address, len) < 0 || (is_tcp && listen(fd, DNS_BACKLOG) < 0))
        return -errno;
    if (!is_tcp)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){DNS_BUFFER_BYTES / 2}, sizeof(int));
    return take_fd(&fd);
}

static int open_all(uint16_t port, uint32_t tag, bool only_tcp, struct dns_sockets *sockets)
{
    struct dns_sockets made = {.port = port};

    for (int i = only_tcp; i < (int)COUNT(made.fd); i += 1 + only_tcp) {
        int fd = open_one(i >= 2, i % 2 ? SOCK_STREAM : SOCK_DGRAM, port, tag);

        if (fd == -EAFNOSUPPORT && i >= 2)
            break;
        if (fd < 0) {
            dns_sockets_close(&made);
            return fd;
        }
        if (only_tcp)
            listen(fd, BROKER_BACKLOG);
        made.fd[made.count++] = fd;
    }
    *sockets = made;
    return 0;
}

int dns_sockets_open(int netns, uint16_t port, uint32_t tag, struct dns_sockets *sockets)
{
    uint32_t start = (uint32_t)(random_u64() % DNS_PORT_COUNT);
    int err = enter(netns);

    if (err)
        return err;
    err = port ? open_all(port, tag, false, sockets) : -EADDRINUSE;
    for (uint32_t i = 0; !port && err == -EADDRINUSE && i < DNS_PORT_COUNT; i++)
        err =
            open_all((uint16_t)(DNS_PORT_MIN + (start + i) % DNS_PORT_COUNT), tag, false, sockets);
    leave();
    return err;
}

int broker_sockets_open(int netns, uint16_t port, uint32_t tag, struct dns_sockets *sockets)
{
    uint32_t start = (uint32_t)random_u64();
    int err = enter(netns);

    if (err)
        return err;
    err = port ? open_all(port, tag, true, sockets) : -EADDRINUSE;
    for (uint32_t i = 0; err == -EADDRINUSE && i < BROKER_SLOTS; i++)
        err = open_all((uint16_t)(DNS_PORT_MIN + 1 + (start + i) % (BROKER_SLOTS - 1)), tag, true,
                       sockets);
    leave();
    return err;
}

void dns_sockets_close(struct dns_sockets *sockets)
{
    while (sockets->count > 0)
        close_at(&sockets->fd[--sockets->count]);
}
