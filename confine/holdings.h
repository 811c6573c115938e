/* What running processes hold that could take their traffic past the hooks. */
#pragma once

#include "base/util.h"

#define PROCESS_STATUS_MAX (1U << 20)

struct holdings {
    unsigned processes;
    uint64_t capabilities; /* that one has, or gets by running a program; not by a setuid one */
    bool has_packet_socket;
    bool has_tap;         /* an open tun, tap or vhost device */
    bool has_own_stack;   /* one of them is gVisor */
    bool has_handle;      /* of a secret, in its environment or its arguments */
    bool has_other_netns; /* one has CAP_NET_RAW outside the namespace that was given */
    bool is_unread;       /* one could not be looked at */
};

/* Of the processes in a cgroup and below it, whose network namespace should be `netns`. */
struct holdings holdings_of_cgroup(int cgroup, int netns);
/* Of the caller's open descriptors alone. */
struct holdings holdings_of_descriptors(void);

/* A number from the text of /proc/PID/status; `skip` says which of its line. */
int process_status_number(const char *status, const char *key, unsigned skip, int base,
                          uint64_t *number);
