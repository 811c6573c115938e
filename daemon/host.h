/* What the resolver needs to know of the host, followed as it changes. */
#pragma once

#include "daemon/daemon.h"

#define HOST_RESOLV_CONF "/etc/resolv.conf"

struct host_servers {
    struct endpoint at[LINK_UPSTREAMS_MAX];
    size_t count;
};

/* Those that it can read, of a list with spaces, which may be NULL. */
struct host_servers host_servers_of(const char *list);

bool host_servers_have(const struct host_servers *servers, const struct endpoint *server);

/* Who is told of a change. */
struct host_listener {
    void (*on_upstreams)(void);
    void (*on_addresses)(void);
};

/* Reads the `upstream` key, or else resolv.conf. */
int host_configure(struct error *error);
int host_start(struct host_listener told, struct error *error);
/* Returns how many there are. */
size_t host_upstreams(struct endpoint servers[LINK_UPSTREAMS_MAX]);
/* Returns a file of struct addr. After a failure, the listener is soon told again. */
int host_addresses(void);
/* Reads resolv.conf again: a mount over it gives no notice. */
void host_refresh(void);
