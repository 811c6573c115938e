/*
 * A broker's cgroup. It is apart from the sandbox's, which could see it and whose engine removes
 * it, and from the daemon's, which a service manager empties at a restart.
 */
#pragma once

#include "daemon/registry.h"

/* Makes it if need be, and puts it under the sandbox's rules. A descriptor, or a negative errno. */
int broker_cgroup_confine(struct sandbox *sandbox);
void broker_cgroup_kill(uint64_t sandbox_id);
/* Ends the brokers of sandboxes that have none any more, and soon removes their cgroups. */
void broker_cgroups_prune(void);
char *broker_socket_path(uint64_t sandbox_id);
/* The sandbox's struct broker_file, or a negative errno. */
int broker_open_file(uint64_t sandbox_id, bool creates);
