/* Network namespaces, each held as an open file, and the sockets that the daemon makes in them. */
#pragma once

#include "base/addr.h"
#include "base/util.h"

/* UDP and TCP on 127.0.0.1, then the same on ::1 where the host has IPv6. */
struct dns_sockets {
    int fd[4];
    size_t count;
    uint16_t port;
};

/* These return a descriptor or a negative errno. */
int netns_of_socket(int socket);
int netns_socket(int netns, int family, int type, int protocol);

/* Returns what `call` does, which runs in that namespace. */
int netns_call(int netns, int (*call)(void *arg), void *arg);

/* The kernel's name for a namespace, never used again for another. */
int netns_cookie(int netns, uint64_t *cookie);
/* Whether it is the daemon's or init's, whose loopback holds the host's services. */
bool netns_is_hosts(int netns);
int netns_raise_loopback(int netns);

/* On exactly `port`, or with 0 on any free one from DNS_PORT_MIN up. */
int dns_sockets_open(int netns, uint16_t port, uint32_t tag, struct dns_sockets *sockets);
/* The two for TCP alone: on `port` if that is free, else on any that broker_port_of() can give. */
int broker_sockets_open(int netns, uint16_t port, uint32_t tag, struct dns_sockets *sockets);
void dns_sockets_close(struct dns_sockets *sockets);
