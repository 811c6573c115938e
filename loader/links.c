#include "loader/links.h"

#include <linux/net_namespace.h>
#include <linux/rtnetlink.h>

#include "loader/netlink.h"

static bool is_veth(const struct nlattr *info)
{
    const struct nlattr *attribute;

    mnl_attr_for_each_nested (attribute, info)
        if (mnl_attr_get_type(attribute) == IFLA_INFO_KIND)
            return strcmp(mnl_attr_get_str(attribute), "veth") == 0;
    return false;
}

static int on_link(const struct nlmsghdr *header, void *arg)
{
    const struct ifinfomsg *message = mnl_nlmsg_get_payload(header);
    const struct nlattr *attribute;
    struct links *links = arg;
    struct link link = {.index = message->ifi_index,
                        .is_up = message->ifi_flags & IFF_UP,
                        .is_loopback = message->ifi_flags & IFF_LOOPBACK,
                        .peer_netns = -1};
    bool has_peer = false;

    mnl_attr_for_each (attribute, header, sizeof(*message)) {
        int type = mnl_attr_get_type(attribute);

        if (type == IFLA_IFNAME)
            text_copy(link.name, sizeof(link.name), mnl_attr_get_str(attribute));
        else if (type == IFLA_LINK)
            link.peer = (int)mnl_attr_get_u32(attribute);
        else if (type == IFLA_LINK_NETNSID)
            link.peer_netns = (int)mnl_attr_get_u32(attribute);
        else if (type == IFLA_LINKINFO)
            has_peer = is_veth(attribute);
    }
    link.peer = has_peer ? link.peer : 0;
    ARRAY_ADD(links, link);
    return MNL_CB_OK;
}

int links_list(int route, int index, struct links *links)
{
    struct {
        struct nlmsghdr header;
        struct ifinfomsg message;
    } request = {
        {sizeof(request), RTM_GETLINK, NLM_F_REQUEST | (index ? NLM_F_ACK : NLM_F_DUMP), 0, 0},
        {.ifi_index = index}};

    return netlink_ask(route, &request.header, on_link, links);
}

static int on_address(const struct nlmsghdr *header, void *arg)
{
    const struct nlattr *attribute;
    struct link_addresses *addresses = arg;

    mnl_attr_for_each (attribute, header, sizeof(struct ifaddrmsg))
        if (mnl_attr_get_type(attribute) == IFA_LOCAL)
            ARRAY_ADD(addresses, mnl_attr_get_u32(attribute));
    return MNL_CB_OK;
}

int links_list_addresses(int route, struct link_addresses *addresses)
{
    struct {
        struct nlmsghdr header;
        struct ifaddrmsg message;
    } request = {{sizeof(request), RTM_GETADDR, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
                 {.ifa_family = AF_INET}};

    return netlink_ask(route, &request.header, on_address, addresses);
}

static int on_number(const struct nlmsghdr *header, void *number)
{
    const struct nlattr *attribute;

    mnl_attr_for_each (attribute, header, sizeof(struct rtgenmsg))
        if (mnl_attr_get_type(attribute) == NETNSA_NSID)
            *(int *)number = (int)mnl_attr_get_u32(attribute);
    return MNL_CB_OK;
}

static int ask_of_netns(int route, uint16_t type, int netns, int *number)
{
    _Alignas(struct nlmsghdr) char buffer[64] = {0};
    struct nlmsghdr *header = mnl_nlmsg_put_header(buffer);

    header->nlmsg_type = type;
    header->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK;
    mnl_nlmsg_put_extra_header(header, sizeof(struct rtgenmsg));
    mnl_attr_put_u32(header, NETNSA_FD, (uint32_t)netns);
    if (type == RTM_NEWNSID)
        mnl_attr_put_u32(header, NETNSA_NSID, (uint32_t)NETNSA_NSID_NOT_ASSIGNED);
    return netlink_ask(route, header, on_number, number);
}

int netns_number(int route, int netns)
{
    int number = -ENOENT, err = ask_of_netns(route, RTM_NEWNSID, netns, &number);

    if (err && err != -EEXIST)
        return err;
    return ask_of_netns(route, RTM_GETNSID, netns, &number) ?: number;
}
