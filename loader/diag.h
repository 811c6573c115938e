/* Listing and aborting a network namespace's sockets, through sock_diag. */
#pragma once

#include <linux/inet_diag.h>

#include "base/addr.h"
#include "base/util.h"

struct diag_socket {
    uint8_t protocol; /* enum protocol */
    uint8_t state;    /* TCP_ESTABLISHED and so on, for UDP too */
    struct endpoint local, peer;
    uint64_t cgroup_id;
    uint32_t uid;
    const struct flow *mark; /* NULL if it has none; valid during the visit */
    /* The kernel's handle on it. */
    uint8_t family;
    struct inet_diag_sockid id;
};

struct diag_query {
    uint8_t protocol;
    uint32_t states; /* a bit for each */
    int flows_map;   /* negative if marks are not wanted */
    void (*visit)(const struct diag_socket *socket, void *arg);
    void *arg;
};

/* Returns a netlink socket in that namespace, or a negative errno. */
int diag_open(int netns);
/* Both families, in turn. */
int diag_list(int diag, const struct diag_query *query);
/* Its owner gets ECONNABORTED. -ENOENT if it is gone; -EOPNOTSUPP if the kernel cannot. */
int diag_abort(int diag, const struct diag_socket *socket);
