#include "loader/frames.h"

#include <bpf/libbpf.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#include "loader/links.h"
#include "loader/netlink.h"
#include "loader/netns.h"

/*
 * The filter's place on a device. It comes first, and lets the others see what it passes. The
 * kernel takes 600 bytes for every six bits of a handle, and other programs count theirs from 1.
 */
#define FILTER_HANDLE 0x3d
#define FILTER_PRIORITY 1

/* A namespace, as the host sees it. */
struct view {
    int netns, number;
    int inside, outside; /* NETLINK_ROUTE sockets */
    struct links links;
};

static void view_free(struct view *view)
{
    close_at(&view->inside);
    close_at(&view->outside);
    free(view->links.at);
}

static int view_open(struct view *view, int netns)
{
    *view = (struct view){.netns = netns,
                          .inside = netns_socket(netns, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE),
                          .outside = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)};
    if (view->inside < 0 || view->outside < 0)
        return view->inside < 0 ? view->inside : -errno;
    view->number = netns_number(view->outside, netns);
    return view->number < 0 ? view->number : links_list(view->inside, 0, &view->links);
}

/* An index says nothing of its namespace, and the program would silence any other device. */
static bool ends_on_host(const struct view *view, const struct link *link)
{
    struct links found = {0};
    bool does = link->peer && link->peer_netns >= 0 &&
                links_list(view->outside, link->peer, &found) == 0 && found.count == 1 &&
                found.at[0].peer == link->index && found.at[0].peer_netns == view->number;

    free(found.at);
    return does;
}

struct filter {
    int device;
    enum bpf_tc_attach_point point;
    int program; /* to add it */
    int route;   /* to remove it: a socket of the device's namespace */
};

static int add_filter(void *arg)
{
    const struct filter *filter = arg;
    LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = filter->device, .attach_point = filter->point);
    LIBBPF_OPTS(bpf_tc_opts, options, .prog_fd = filter->program, .flags = BPF_TC_F_REPLACE,
                .handle = FILTER_HANDLE, .priority = FILTER_PRIORITY);
    libbpf_print_fn_t print = libbpf_set_print(NULL); /* it would warn of a hook that exists */
    int err = bpf_tc_hook_create(&hook);

    libbpf_set_print(print);
    return err && err != -EEXIST ? err : bpf_tc_attach(&hook, &options);
}

static int on_filter(const struct nlmsghdr *header, void *has_other)
{
    const struct tcmsg *message = mnl_nlmsg_get_payload(header);

    /* Each priority is listed by itself too, with no handle. */
    *(bool *)has_other |= TC_H_MAJ(message->tcm_info) >> 16 != FILTER_PRIORITY ||
                          (message->tcm_handle && message->tcm_handle != FILTER_HANDLE);
    return MNL_CB_OK;
}

static bool has_other_filters(const struct filter *filter)
{
    static const uint32_t points[] = {TC_H_MIN_INGRESS, TC_H_MIN_EGRESS};
    bool has_other = false;

    for (size_t i = 0; i < COUNT(points); i++) {
        struct {
            struct nlmsghdr header;
            struct tcmsg message;
        } request = {
            {sizeof(request), RTM_GETTFILTER, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
            {.tcm_ifindex = filter->device, .tcm_parent = TC_H_MAKE(TC_H_CLSACT, points[i])}};

        if (netlink_ask(filter->route, &request.header, on_filter, &has_other))
            return true;
    }
    return has_other;
}

/* The queueing discipline that holds the filters goes too, unless it holds somebody else's. */
static int remove_filter(void *arg)
{
    const struct filter *filter = arg;
    LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = filter->device, .attach_point = filter->point);
    LIBBPF_OPTS(bpf_tc_opts, options, .handle = FILTER_HANDLE, .priority = FILTER_PRIORITY);
    libbpf_print_fn_t print = libbpf_set_print(NULL); /* there may be none to remove */
    int err = bpf_tc_detach(&hook, &options);

    /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): libbpf asks for both */
    hook.attach_point = BPF_TC_INGRESS | BPF_TC_EGRESS;
    if (!err && !has_other_filters(filter))
        err = bpf_tc_hook_destroy(&hook);
    libbpf_set_print(print);
    return err;
}

/* Frames are stamped before any is refused for lacking the stamp. */
static int guard_link(const struct kernel *kernel, const struct view *view, const struct link *link,
                      struct error *error)
{
    struct filter leaving = {link->index, BPF_TC_EGRESS, kernel->programs[PROGRAM_LEAVE].fd, -1};
    struct filter arriving = {link->index, BPF_TC_INGRESS, kernel->programs[PROGRAM_ARRIVE].fd, -1};
    AUTO_FREE char *name = text_show(link->name, strlen(link->name));
    bool is_ours = ends_on_host(view, link);

    /* Each namespace has idle tunnels, which only CAP_NET_ADMIN could bring up. */
    if (!link->is_up && !link->is_loopback && !is_ours)
        return 0;
    int err = netns_call(view->netns, add_filter, &leaving);

    if (!err && link->is_loopback) {
        err = netns_call(view->netns, add_filter, &arriving);
    } else if (!err && is_ours) {
        arriving.device = link->peer;
        err = add_filter(&arriving);
    } else if (!err) {
        return fail(error, -EOPNOTSUPP, "its device %s is no veth that ends on the host", name);
    }
    if (err)
        return fail_errno(error, err,
                          "its device %s takes no filter, which needs CONFIG_NET_CLS_BPF and "
                          "CONFIG_NET_SCH_INGRESS",
                          name);
    return 0;
}

static int list_sources(const struct view *view, struct guarded *own, struct error *error)
{
    struct link_addresses addresses = {0};
    int err = links_list_addresses(view->inside, &addresses);
    AUTO_FREE uint32_t *list = addresses.at;

    if (err)
        return fail_errno(error, err, "its addresses cannot be listed");
    for (own->count = 0; own->count < addresses.count && own->count < SOURCES_MAX; own->count++)
        own->sources[own->count] = list[own->count];
    if (addresses.count > SOURCES_MAX)
        return fail(error, -E2BIG, "it has more than %d IPv4 addresses", SOURCES_MAX);
    return 0;
}

int frames_guard(const struct kernel *kernel, int netns, int *number, struct guarded *own,
                 struct error *error)
{
    AUTO(view_free) struct view view;
    int err = view_open(&view, netns);

    if (err)
        return fail_errno(error, err, "its network devices cannot be listed");
    *number = view.number;
    err = list_sources(&view, own, error);
    ARRAY_EACH (link, &view.links)
        err = guard_link(kernel, &view, link, error) ?: err;
    return err;
}

void frames_release(int netns)
{
    AUTO(view_free) struct view view;

    if (view_open(&view, netns))
        return;
    ARRAY_EACH (link, &view.links) {
        if (ends_on_host(&view, link))
            remove_filter(&(struct filter){link->peer, BPF_TC_INGRESS, -1, view.outside});
        if (link->is_loopback)
            netns_call(netns, remove_filter,
                       &(struct filter){link->index, BPF_TC_INGRESS, -1, view.inside});
        netns_call(netns, remove_filter,
                   &(struct filter){link->index, BPF_TC_EGRESS, -1, view.inside});
    }
}
