#include "daemon/host.h"

#include <linux/rtnetlink.h>

#include "base/array.h"
#include "base/file.h"
#include "base/paths.h"
#include "base/resolv_conf.h"
#include "loader/netlink.h"

#define DUMP_TRIES 100

struct addresses ARRAY(struct addr);

static struct server_list upstreams;

const struct server_list *host_upstreams(void)
{
    return &upstreams;
}

int host_read_upstreams(void)
{
    AUTO(resolv_conf_free) struct resolv_conf conf = resolv_conf_read(HOST_RESOLV_CONF);
    struct server_list now = server_list_of(conf.nameservers), before = upstreams;

    /* To take the file for empty would leave every sandbox without DNS. */
    if (is_shortage(conf.err) && upstreams.count > 0)
        return conf.err;
    if (now.count == 0) /* as libc does */
        server_list_add(&now, "127.0.0.1");
    upstreams = now;
    for (size_t i = 0; i < now.count; i++)
        if (endpoint_compare(&now.at[i], &before.at[i]) != 0)
            return 1;
    return now.count != before.count;
}

int host_configure(struct error *error)
{
    AUTO_FREE char *copy = postern.config.upstream ? xstrdup(postern.config.upstream) : NULL;

    if (!copy)
        host_read_upstreams();
    for (char *rest = copy; rest;) {
        const char *word = strsep(&rest, " \t,");

        if (*word && server_list_add(&upstreams, word))
            return fail(error, -EINVAL,
                        "upstream: '%s': give up to %d addresses, each as "
                        "192.0.2.53, 192.0.2.53:5353 or [2001:db8::53]:5353",
                        word, SERVERS_MAX);
    }
    return 0;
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
    if (addr_guard(&addr) == GUARD_NONE) /* the others are guarded by their range */
        ARRAY_ADD(found, addr);
    return MNL_CB_OK;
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
    int file = err ?: file_in_memory(found.at, found.count * sizeof(*found.at));

    free(found.at);
    return file;
}

/* Each container's veth gets a link-local address, which is not worth a new list. */
bool host_addresses_changed(int notices)
{
    _Alignas(struct nlmsghdr) char buffer[8192];
    struct addresses changed = {0};
    ssize_t len = recv(notices, buffer, sizeof(buffer), 0);
    bool missed_some = len < 0 && errno == ENOBUFS;

    if (len > 0)
        mnl_cb_run(buffer, (size_t)len, 0, 0, on_address, &changed);
    free(changed.at);
    return changed.count > 0 || missed_some;
}
