/* What the resolver needs to know of the host. daemon/host_changes.h keeps it up to date. */
#pragma once

#include "daemon/daemon.h"

/* Reads the `upstream` key, or else resolv.conf. */
int host_configure(struct error *error);
const struct server_list *host_upstreams(void);
/* Reads resolv.conf again. Returns whether they have changed, or a negative errno. */
int host_read_upstreams(void);

/* Returns a file of struct addr, or a negative errno. */
int host_addresses(void);
/* Reads from a netlink socket that hears of addresses. */
bool host_addresses_changed(int notices);
