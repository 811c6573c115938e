/* A queries, with a fixed number under way. Each must be answered with an address. */
#include "tests/bench/load.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HEADER_SIZE 12
#define IDS 65536

static uint64_t latencies_ns[IDS];

static int open_socket(const struct load *load)
{
    int fd = connect_to(&load->target, SOCK_DGRAM);

    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 5}, sizeof(struct timeval));
    return fd;
}

static void ask(int fd, uint16_t id, const char *name)
{
    uint8_t query[512] = {id >> 8, id & 0xff, 1, 0, 0, 1};
    size_t len = HEADER_SIZE;

    for (size_t label; *name; name += label + (name[label] == '.')) {
        label = strcspn(name, ".");
        query[len++] = (uint8_t)label;
        memcpy(query + len, name, label);
        len += label;
    }
    query[len + 2] = query[len + 4] = 1; /* after the root: type A, class IN */
    check(send(fd, query, len + 5, 0), "send");
}

/* Returns whether it has an answer. */
static bool receive(int fd, uint16_t *id)
{
    uint8_t reply[512] = {0};

    check(recv(fd, reply, sizeof(reply), 0), "waiting for a DNS reply");
    *id = (uint16_t)(reply[0] << 8 | reply[1]);
    return (reply[3] & 0xf) == 0 && reply[7] > 0;
}

bool dns_resolves(const struct load *load, const char *name)
{
    int fd = open_socket(load);
    uint16_t id = 0;

    ask(fd, id, name);
    bool resolves = receive(fd, &id);

    close(fd);
    return resolves;
}

static int by_value(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

    return (left > right) - (left < right);
}

/* Arguments: the domain, how many names to cycle through (0: each is new), how many at a time. */
uint64_t burst_dns(struct load *load, unsigned count)
{
    static unsigned long serial;
    unsigned long names = strtoul(load->arguments[1], NULL, 10);
    unsigned long window = strtoul(load->arguments[2], NULL, 10);
    int fd = open_socket(load);
    uint64_t start = now_ns();
    char name[128];
    uint16_t id = 0;

    if (count > IDS)
        errx(2, "at most %d queries in a burst", IDS);
    for (unsigned sent = 0, received = 0; received < count; received++) {
        for (; sent < count && sent < received + window; sent++, serial++) {
            snprintf(name, sizeof(name), "n%lu.%.63s",
                     names ? serial % names : serial + getpid() * 100000000UL, load->arguments[0]);
            latencies_ns[sent] = now_ns();
            ask(fd, (uint16_t)sent, name);
        }
        if (!receive(fd, &id))
            errx(1, "a listed name did not resolve");
        latencies_ns[id] = now_ns() - latencies_ns[id];
    }
    uint64_t took_ns = now_ns() - start;

    close(fd);
    qsort(latencies_ns, count, sizeof(latencies_ns[0]), by_value);
    load->p99_ns = latencies_ns[count * 99 / 100];
    return took_ns;
}
