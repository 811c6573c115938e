/* The network devices and addresses of a namespace, as its kernel lists them. */
#pragma once

#include <net/if.h>

#include "base/array.h"

struct link {
    int index;
    char name[IF_NAMESIZE];
    bool is_up, is_loopback;
    int peer;       /* of a veth: the index of its other end; else 0 */
    int peer_netns; /* by netns_number(), where that end is in another namespace; else -1 */
};

struct links ARRAY(struct link);
struct link_addresses ARRAY(uint32_t);

/* `route` is a NETLINK_ROUTE socket. These add to a list, whose `at` the caller frees. */
/* With an `index` of 0, all of them. */
int links_list(int route, int index, struct links *links);
/* IPv4, in network order. */
int links_list_addresses(int route, struct link_addresses *addresses);
/* The number by which the namespace of `route` knows another. It gets one if it has none. */
int netns_number(int route, int netns);
