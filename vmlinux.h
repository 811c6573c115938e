/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The kernel types that the programs use, each cut off after its last used field. All of them are
 * stable ABI; bpf/internals.h has the few that are not.
 */
#pragma once

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
typedef unsigned char __u8;
typedef unsigned short __u16;
typedef unsigned int __u32;
typedef unsigned long long __u64;
typedef short __s16;
typedef int __s32;
typedef long long __s64;
typedef __u16 __be16;
typedef __u32 __be32;
typedef __u32 __wsum;

typedef _Bool bool;
enum {
    false,
    true
};

enum {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PERCPU_ARRAY = 6,
    BPF_MAP_TYPE_LPM_TRIE = 11,
    BPF_MAP_TYPE_CGROUP_STORAGE = 19,
    BPF_MAP_TYPE_SK_STORAGE = 24,
    BPF_MAP_TYPE_RINGBUF = 27,
};

enum {
    BPF_F_NO_PREALLOC = 1,
    BPF_F_CLONE = 1 << 9
};
enum {
    BPF_NOEXIST = 1
};
enum {
    BPF_SK_STORAGE_GET_F_CREATE = 1
};
enum {
    BPF_F_CURRENT_NETNS = -1
};
enum {
    TCP_ESTABLISHED = 1,
    TCP_SYN_SENT = 2,
    TCP_CLOSE = 7,
    TCP_LISTEN = 10
};
enum {
    BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB = 4,
    BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB = 5,
    BPF_SOCK_OPS_STATE_CB = 10,
    BPF_SOCK_OPS_TCP_LISTEN_CB = 11
};
enum {
    BPF_SOCK_OPS_STATE_CB_FLAG = 1 << 2
};
enum {
    AF_INET = 2,
    AF_INET6 = 10
};
enum {
    SOCK_STREAM = 1,
    SOCK_DGRAM = 2,
    SOCK_RAW = 3
};
enum {
    EINVAL = 22,
    ENOKEY = 126,
    ECONNREFUSED = 111,
    EPROTONOSUPPORT = 93
};
enum {
    IPPROTO_HOPOPTS = 0,
    IPPROTO_ICMP = 1,
    IPPROTO_TCP = 6,
    IPPROTO_UDP = 17,
    IPPROTO_ICMPV6 = 58,
    IPPROTO_MPTCP = 262,
};

struct bpf_spin_lock {
    __u32 val;
};

struct bpf_sock {
    __u32 bound_dev_if, family, type, protocol, mark, priority;
    __be32 src_ip4, src_ip6[4];
    __u32 src_port; /* host byte order */
    __be16 dst_port;
    __be32 dst_ip4, dst_ip6[4];
    __u32 state;
};

struct bpf_tcp_sock {
    __u32 snd_cwnd, srtt_us, rtt_min, snd_ssthresh, rcv_nxt, snd_nxt, snd_una, mss_cache;
};

struct bpf_sock_ops {
    __u32 op, args[4], family, remote_ip4, local_ip4, remote_ip6[4], local_ip6[4], remote_port;
    __u32 local_port, is_fullsock, snd_cwnd, srtt_us, cb_flags, state, rtt_min, snd_ssthresh;
    __u32 rcv_nxt, snd_nxt, snd_una, mss_cache, ecn_flags, rate_delivered, rate_interval_us;
    __u32 packets_out, retrans_out, total_retrans, segs_in, data_segs_in, segs_out, data_segs_out;
    __u32 lost_out, sacked_out, sk_txhash;
    __u64 bytes_received, bytes_acked;
    struct bpf_sock *sk;
};

struct bpf_sock_addr {
    __u32 user_family;
    __be32 user_ip4, user_ip6[4];
    __u32 user_port; /* network byte order, in the low half */
    __u32 family, type, protocol;
    __be32 msg_src_ip4, msg_src_ip6[4];
    struct bpf_sock *sk;
};

struct bpf_sockopt {
    struct bpf_sock *sk;
    void *optval, *optval_end;
    int level, optname, optlen, retval;
};

struct __sk_buff {
    __u32 len, pkt_type, mark, queue_mapping, protocol, vlan_present, vlan_tci, vlan_proto;
    __u32 priority, ingress_ifindex, ifindex, tc_index, cb[5], hash, tc_classid, data, data_end;
    __u32 napi_id, family, remote_ip4, local_ip4, remote_ip6[4], local_ip6[4], remote_port;
    __u32 local_port, data_meta;
    __u64 flow_keys, tstamp;
    __u32 wire_len, gso_segs;
    struct bpf_sock *sk;
    __u32 gso_size;
};

struct bpf_cgroup_dev_ctx {
    __u32 access_type, major, minor;
};

struct bpf_sock_tuple {
    union {
        struct {
            __be32 saddr, daddr;
            __be16 sport, dport;
        } ipv4;
        struct {
            __be32 saddr[4], daddr[4];
            __be16 sport, dport;
        } ipv6;
    };
};

struct sockaddr_in {
    __u16 sin_family;
    __be16 sin_port;
    __be32 sin_addr;
    __u8 sin_zero[8];
};

struct sockaddr_in6 {
    __u16 sin6_family;
    __be16 sin6_port;
    __be32 sin6_flowinfo, sin6_addr[4];
    __u32 sin6_scope_id;
};
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
