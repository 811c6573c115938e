#include "daemon/host_changes.h"

#include <libgen.h>
#include <linux/rtnetlink.h>
#include <sys/inotify.h>

#include "base/paths.h"
#include "daemon/children/resolver.h"
#include "daemon/host.h"

#define SETTLE_NS 10000000

static int file_notices = -1;
static struct event *file_timer, *addresses_timer;

static void on_file_changed(int fd, short what UNUSED, void *arg UNUSED)
{
    char buffer[4096];

    while (read(fd, buffer, sizeof(buffer)) > 0)
        continue;
    host_changes_look();
}

/* The file is often a link, and replaced rather than written, so both directories are watched. */
void host_changes_look(void)
{
    uint32_t changes = IN_CLOSE_WRITE | IN_MOVED_TO | IN_CREATE;
    AUTO_FREE char *target = realpath(HOST_RESOLV_CONF, NULL);

    if (file_notices < 0)
        return;
    inotify_add_watch(file_notices, "/etc", changes);
    inotify_add_watch(file_notices, HOST_RESOLV_CONF, IN_CLOSE_WRITE);
    if (target)
        inotify_add_watch(file_notices, dirname(target), changes);
    int has_changed = host_read_upstreams();

    if (has_changed < 0)
        daemon_after(&file_timer, NS_PER_S, on_file_changed, NULL);
    else if (has_changed)
        resolver_send_upstreams();
}

/* If they cannot be listed, the resolver keeps those that it has. */
static void send_addresses(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    AUTO_FD int addresses = host_addresses();

    if (addresses >= 0) {
        resolver_send_host_addresses(addresses);
        return;
    }
    say("cannot list the host's addresses, and will try again: %s", strerror(-addresses));
    daemon_after(&addresses_timer, NS_PER_S, send_addresses, NULL);
}

static void on_address_notice(int fd, short what UNUSED, void *arg UNUSED)
{
    if (host_addresses_changed(fd))
        daemon_after(&addresses_timer, SETTLE_NS, send_addresses, NULL);
}

int host_changes_start(struct error *error)
{
    struct sockaddr_nl groups = {AF_NETLINK, .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
    AUTO_FD int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

    if (fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof(groups)) < 0)
        return fail_errno(error, -errno, "cannot follow the host's addresses");
    daemon_watch(take_fd(&fd), on_address_notice, NULL);
    if (postern.config.upstream)
        return 0;
    file_notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (file_notices < 0)
        return fail_errno(error, -errno, "cannot follow " HOST_RESOLV_CONF);
    daemon_watch(file_notices, on_file_changed, NULL);
    host_changes_look();
    return 0;
}
