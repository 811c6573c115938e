#pragma once

#include <libmnl/libmnl.h>

/* Sends a dump or an acknowledged request, and gives each message of the reply to `on_message`. */
int netlink_ask(int fd, const struct nlmsghdr *request, mnl_cb_t on_message, void *arg);
