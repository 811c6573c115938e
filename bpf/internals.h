/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the programs read of the kernel's own structures, which no helper tells. libbpf finds each
 * field in the kernel's BTF. Where there is none, or a lockdown forbids the read, nothing loads.
 * A read that fails gives the answer that refuses.
 */
#pragma once

#include "bpf/maps.h"

#include <bpf/bpf_core_read.h>

#define KERNEL_STRUCT struct __attribute__((preserve_access_index))

/* clang-format off */
KERNEL_STRUCT kernfs_node { const char *name; __u64 id; };
KERNEL_STRUCT cgroup { struct kernfs_node *kn; int level; struct cgroup *ancestors[]; };
KERNEL_STRUCT sock_cgroup_data { struct cgroup *cgroup; };
typedef KERNEL_STRUCT { struct net *net; } possible_net_t;
KERNEL_STRUCT sock_common { possible_net_t skc_net; unsigned long skc_flags; };
KERNEL_STRUCT sock { struct sock_common __sk_common; struct sock_cgroup_data sk_cgrp_data; __u8 sk_kern_sock : 1; };
KERNEL_STRUCT inet_sock { struct sock sk; };
KERNEL_STRUCT inet_connection_sock { struct inet_sock icsk_inet; };
KERNEL_STRUCT tcp_sock { struct inet_connection_sock inet_conn; __u32 rcv_nxt; __u64 bytes_received; };
KERNEL_STRUCT sk_buff { struct sock *sk; unsigned char *head; unsigned int end; };
KERNEL_STRUCT skb_shared_info { __u8 flags; };
KERNEL_STRUCT user_namespace { int level; };
KERNEL_STRUCT net { __u64 net_cookie; struct user_namespace *user_ns; struct sock *rtnl; };
KERNEL_STRUCT bpf_sock_addr_kern { struct sock *sk; };
KERNEL_STRUCT bpf_sock_ops_kern { struct sock *sk; };
KERNEL_STRUCT nsproxy { struct net *net_ns; };
KERNEL_STRUCT task_struct { struct nsproxy *nsproxy; };
/* clang-format on */

#define SOCK_DONE 1             /* the number of the flag that a FIN from the peer sets */
#define SKBFL_ZEROCOPY_ENABLE 1 /* MSG_ZEROCOPY, and io_uring's like of it */
#define SKBFL_SHARED_FRAG 2     /* sendfile() and splice() */

/* Whether the packet points to pages that its sender can still write. */
GLOBAL int has_shared_pages(struct __sk_buff *context)
{
    const struct sk_buff *skb = (const void *)context;
    const struct skb_shared_info *shared =
        (const void *)(BPF_CORE_READ(skb, head) + BPF_CORE_READ(skb, end));
    __u8 flags = 0;

    return bpf_core_read(&flags, sizeof(flags), &shared->flags) != 0 ||
           (flags & (SKBFL_ZEROCOPY_ENABLE | SKBFL_SHARED_FRAG)) != 0;
}

INLINE const struct sock *sender_of(struct __sk_buff *context)
{
    return BPF_CORE_READ((const struct sk_buff *)context, sk);
}

GLOBAL int is_sent_by_kernel(struct __sk_buff *context)
{
    const struct sock *sk = sender_of(context);

    return BPF_CORE_READ_BITFIELD_PROBED(sk, sk_kern_sock) != 0;
}

/* The cookie of the calling thread's network namespace, or 0. */
INLINE __u64 callers_netns(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const struct task_struct *task = (const void *)bpf_get_current_task();

    return BPF_CORE_READ(task, nsproxy, net_ns, net_cookie);
}

/* The kernel's address of the socket that a hook on an address is called for. */
INLINE const struct sock *socket_of(struct bpf_sock_addr *context)
{
    return BPF_CORE_READ((const struct bpf_sock_addr_kern *)context, sk);
}

INLINE const struct sock *subject_of(struct bpf_sock_ops *event)
{
    return BPF_CORE_READ((const struct bpf_sock_ops_kern *)event, sk);
}

INLINE const struct net *netns_of(const struct sock *sk)
{
    return BPF_CORE_READ(sk, __sk_common.skc_net.net);
}

/* `level` must be no more than the cgroup's own. */
INLINE const struct cgroup *ancestor_of(const struct cgroup *leaf, __u32 level)
{
    struct cgroup *const *ancestors = __builtin_preserve_access_index(&leaf->ancestors[0]);
    const struct cgroup *ancestor = NULL;

    /* NOLINTNEXTLINE(bugprone-sizeof-expression) */
    bpf_probe_read_kernel((void *)&ancestor, sizeof(ancestor), (const void *)(ancestors + level));
    return ancestor;
}

/* Reads the name of the sender's cgroup, or of that one's ancestor, at this depth of the tree.
 * Returns its length with the NUL, or a negative errno. */
INLINE long read_cgroup_name(struct __sk_buff *context, __u32 level, char *name, __u32 size)
{
    const struct sock *sk = sender_of(context);
    const struct cgroup *ancestor = ancestor_of(BPF_CORE_READ(sk, sk_cgrp_data.cgroup), level);

    return bpf_probe_read_kernel_str(name, size, BPF_CORE_READ(ancestor, kn, name));
}
