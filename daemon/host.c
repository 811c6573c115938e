#include "daemon/host.h"

#include <libgen.h>
#include <linux/rtnetlink.h>
#include <sys/inotify.h>

#include "base/file.h"
#include "base/resolv_conf.h"
#include "loader/netlink.h"

#define SETTLE_NS 10000000
#define DUMP_TRIES 100

struct addresses {
    struct addr *list;
    size_t count;
};

static struct host_listener listener;
static struct host_servers upstreams;
static int notices = -1;
static struct event *addresses_timer;

size_t host_upstreams(struct endpoint servers[LINK_UPSTREAMS_MAX])
{
    memcpy(servers, upstreams.at, sizeof(upstreams.at));
    return upstreams.count;
}

static int add_server(struct host_servers *servers, const char *text)
{
    if (servers->count == LINK_UPSTREAMS_MAX)
        return -E2BIG;
    int err = endpoint_parse(text, PORT_DNS, &servers->at[servers->count]);

    servers->count += !err;
    return err;
}

struct host_servers host_servers_of(const char *list)
{
    AUTO_FREE char *copy = list ? xstrdup(list) : NULL;
    struct host_servers servers = {0};

    for (char *rest = copy; rest;)
        add_server(&servers, strsep(&rest, " ,\t\n"));
    return servers;
}

static void on_retry(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    host_refresh();
}

static struct host_servers read_resolv_conf(void)
{
    static struct event *retry_timer;
    AUTO(resolv_conf_free) struct resolv_conf conf = resolv_conf_read(HOST_RESOLV_CONF);
    struct host_servers servers = host_servers_of(conf.nameservers);

    /* To take the file for empty would leave every sandbox without DNS. */
    if (is_shortage(conf.err) && upstreams.count > 0) {
        daemon_after(&retry_timer, NS_PER_S, on_retry, NULL);
        return upstreams;
    }
    if (servers.count == 0) /* as libc does */
        add_server(&servers, "127.0.0.1");
    return servers;
}

int host_configure(struct error *error)
{
    AUTO_FREE char *copy = postern.config.upstream ? xstrdup(postern.config.upstream) : NULL;

    if (!copy)
        upstreams = read_resolv_conf();
    for (char *rest = copy; rest;) {
        const char *word = strsep(&rest, " \t,");

        if (*word && add_server(&upstreams, word))
            return fail(error, -EINVAL,
                        "upstream: '%s': give up to %d addresses, each as "
                        "192.0.2.53, 192.0.2.53:5353 or [2001:db8::53]:5353",
                        word, LINK_UPSTREAMS_MAX);
    }
    return 0;
}

/* The file is often a link, and replaced rather than written, so both directories are watched. */
static void watch_resolv_conf(void)
{
    uint32_t changes = IN_CLOSE_WRITE | IN_MOVED_TO | IN_CREATE;
    AUTO_FREE char *target = realpath(HOST_RESOLV_CONF, NULL);

    inotify_add_watch(notices, "/etc", changes);
    inotify_add_watch(notices, HOST_RESOLV_CONF, IN_CLOSE_WRITE);
    if (target)
        inotify_add_watch(notices, dirname(target), changes);
}

static bool same_servers(const struct host_servers *a, const struct host_servers *b)
{
    for (size_t i = 0; i < a->count; i++)
        if (endpoint_compare(&a->at[i], &b->at[i]) != 0)
            return false;
    return a->count == b->count;
}

void host_refresh(void)
{
    if (notices < 0)
        return;
    watch_resolv_conf();
    struct host_servers now = read_resolv_conf();

    if (!same_servers(&now, &upstreams)) {
        upstreams = now;
        listener.on_upstreams();
    }
}

static void on_file_changed(int fd, short what UNUSED, void *arg UNUSED)
{
    char buffer[4096];

    while (read(fd, buffer, sizeof(buffer)) > 0)
        continue;
    host_refresh();
}

static int on_address(const struct nlmsghdr *header, void *arg)
{
    const struct ifaddrmsg *message = mnl_nlmsg_get_payload(header);
    const struct nlattr *attribute;
    struct addresses *found = arg;
    struct addr addr = addr_from_v4(0);
    size_t len = message->ifa_family == AF_INET ? 4 : 16;

    /* IFA_LOCAL comes after IFA_ADDRESS, which on a point-to-point link is the peer. */
    mnl_attr_for_each (attribute, header, sizeof(*message))
        if ((mnl_attr_get_type(attribute) == IFA_ADDRESS ||
             mnl_attr_get_type(attribute) == IFA_LOCAL) &&
            mnl_attr_get_payload_len(attribute) == len)
            memcpy(addr.bytes + sizeof(addr) - len, mnl_attr_get_payload(attribute), len);
    if (addr_guard(&addr) == GUARD_NONE) { /* the others are guarded by their range */
        found->list = xreallocarray(found->list, found->count + 1, sizeof(addr));
        found->list[found->count++] = addr;
    }
    return MNL_CB_OK;
}

static void send_addresses(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    listener.on_addresses();
}

int host_addresses(void)
{
    struct {
        struct nlmsghdr header;
        struct ifaddrmsg message;
    } request = {.header = {sizeof(request), RTM_GETADDR, NLM_F_REQUEST | NLM_F_DUMP, 0, 0}};
    struct addresses found = {0};
    int err = -EINTR;

    /* A dump is interrupted when an address comes or goes meanwhile. */
    for (int tries = 0; err == -EINTR && tries < DUMP_TRIES; tries++) {
        AUTO_FD int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

        found.count = 0;
        err = fd < 0 ? -errno : netlink_ask(fd, &request.header, on_address, &found);
    }
    int file = err ?: file_in_memory(found.list, found.count * sizeof(*found.list));

    free(found.list);
    if (file < 0) {
        say("cannot list the host's addresses, and will try again: %s", strerror(-file));
        daemon_after(&addresses_timer, NS_PER_S, send_addresses, NULL);
    }
    return file;
}

/* Each container's veth gets a link-local address, which is not worth a new list. */
static void on_addresses_changed(int fd, short what UNUSED, void *arg UNUSED)
{
    _Alignas(struct nlmsghdr) char buffer[8192];
    struct addresses changed = {0};
    ssize_t len = recv(fd, buffer, sizeof(buffer), 0);
    bool missed_some = len < 0 && errno == ENOBUFS;

    if (len > 0)
        mnl_cb_run(buffer, (size_t)len, 0, 0, on_address, &changed);
    free(changed.list);
    if (changed.count > 0 || missed_some)
        daemon_after(&addresses_timer, SETTLE_NS, send_addresses, NULL);
}

int host_start(struct host_listener told, struct error *error)
{
    struct sockaddr_nl groups = {AF_NETLINK, .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
    AUTO_FD int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

    listener = told;
    if (fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof(groups)) < 0)
        return fail_errno(error, -errno, "cannot follow the host's addresses");
    daemon_watch(take_fd(&fd), on_addresses_changed, NULL);
    if (postern.config.upstream)
        return 0;
    notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (notices < 0)
        return fail_errno(error, -errno, "cannot follow " HOST_RESOLV_CONF);
    daemon_watch(notices, on_file_changed, NULL);
    host_refresh();
    return 0;
}

bool host_servers_have(const struct host_servers *servers, const struct endpoint *server)
{
    for (size_t i = 0; i < servers->count; i++)
        if (endpoint_compare(&servers->at[i], server) == 0)
            return true;
    return false;
}
