/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The device hook. What is written to a tun, tap or vhost device enters the network with no socket,
 * so no other hook sees it; and such a device needs no capability once it has an owner.
 */
#pragma once

#include "bpf/flow.h"
#include "bpf/internals.h"

#define DEVICE_CHARACTER 2
#define ACCESS_OPENS (6 << 16) /* reading or writing, and not mknod() */

INLINE bool leads_out(const struct sandbox_config *sandbox, __u32 major, __u32 minor)
{
    const struct tap_majors *majors = bpf_map_lookup_elem(&tap_majors, &(__u32){0});

    /* This one reaches only the devices of its opener's namespace. One that was made inside the
     * sandbox has no way out but the sandbox's sockets. */
    if (major == MAJOR_MISC && minor == MINOR_TUN) {
        __u64 netns = callers_netns();

        return !netns || !sandbox->ruleset || netns == sandbox->netns_cookie ||
               netns == sandbox->host_netns_cookie;
    }
    return !majors || is_tap_device(majors, major, minor);
}

INLINE int on_device(const struct bpf_cgroup_dev_ctx *context)
{
    const struct sandbox_config *sandbox = this_sandbox();
    __u32 access = context->access_type;

    if (!(access & DEVICE_CHARACTER) || !(access & ACCESS_OPENS) ||
        !leads_out(sandbox, context->major, context->minor))
        return PASS;
    struct caller caller = {.pid = bpf_get_current_pid_tgid() >> 32};

    bpf_get_current_comm(caller.comm, sizeof(caller.comm));
    report_verdict(sandbox, &(struct judgement){.verdict.reason = REASON_TAP_DEVICE}, &caller,
                   NULL);
    return REFUSE;
}
