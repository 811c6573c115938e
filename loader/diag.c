#include "loader/diag.h"

#include <libmnl/libmnl.h>
#include <linux/sock_diag.h>

#include "loader/netlink.h"
#include "loader/netns.h"

#define REQUEST_SIZE 256

int diag_open(int netns)
{
    return netns_socket(netns, AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG);
}

static struct inet_diag_req_v2 *start_request(struct nlmsghdr *header, uint16_t type,
                                              uint16_t flags, uint8_t family, uint8_t protocol)
{
    struct inet_diag_req_v2 *request = mnl_nlmsg_put_extra_header(header, sizeof(*request));

    header->nlmsg_type = type;
    header->nlmsg_flags = NLM_F_REQUEST | flags;
    request->sdiag_family = family;
    request->sdiag_protocol = protocol == PROTOCOL_TCP ? IPPROTO_TCP : IPPROTO_UDP;
    return request;
}

static struct endpoint endpoint_of(uint8_t family, const __be32 *words, __be16 port)
{
    struct endpoint endpoint = {.addr = addr_from_v4(words[0]), .port = ntohs(port)};

    if (family == AF_INET6)
        memcpy(endpoint.addr.words, words, sizeof(endpoint.addr.words));
    return endpoint;
}

static const struct nlattr *find_nested(const struct nlattr *nest, uint16_t type)
{
    const struct nlattr *attribute;

    if (!nest)
        return NULL;
    mnl_attr_for_each_nested (attribute, nest)
        if (mnl_attr_get_type(attribute) == type)
            return attribute;
    return NULL;
}

static int on_socket(const struct nlmsghdr *header, void *arg)
{
    const struct diag_query *query = arg;
    const struct inet_diag_msg *message = mnl_nlmsg_get_payload(header);
    const struct nlattr *attribute, *value = NULL;
    struct flow mark;
    struct diag_socket socket = {
        .protocol = query->protocol,
        .state = message->idiag_state,
        .local = endpoint_of(message->idiag_family, message->id.idiag_src, message->id.idiag_sport),
        .peer = endpoint_of(message->idiag_family, message->id.idiag_dst, message->id.idiag_dport),
        .uid = message->idiag_uid,
        .family = message->idiag_family,
        .id = message->id,
    };

    mnl_attr_for_each (attribute, header, sizeof(*message)) {
        if (mnl_attr_get_type(attribute) == INET_DIAG_CGROUP_ID)
            socket.cgroup_id = mnl_attr_get_u64(attribute);
        if (mnl_attr_get_type(attribute) == INET_DIAG_SK_BPF_STORAGES)
            value = find_nested(find_nested(attribute, SK_DIAG_BPF_STORAGE),
                                SK_DIAG_BPF_STORAGE_MAP_VALUE);
    }
    if (value && mnl_attr_get_payload_len(value) == sizeof(mark))
        socket.mark = memcpy(&mark, mnl_attr_get_payload(value), sizeof(mark));
    query->visit(&socket, query->arg);
    return MNL_CB_OK;
}

static int list_family(int diag, const struct diag_query *query, uint8_t family)
{
    _Alignas(struct nlmsghdr) char buffer[REQUEST_SIZE] = {0};
    struct nlmsghdr *header = mnl_nlmsg_put_header(buffer);

    start_request(header, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, family, query->protocol)->idiag_states =
        query->states;
    if (query->flows_map >= 0) {
        struct nlattr *nest = mnl_attr_nest_start(header, INET_DIAG_REQ_SK_BPF_STORAGES);

        mnl_attr_put_u32(header, SK_DIAG_BPF_STORAGE_REQ_MAP_FD, (uint32_t)query->flows_map);
        mnl_attr_nest_end(header, nest);
    }
    return netlink_ask(diag, header, on_socket, (void *)query);
}

int diag_list(int diag, const struct diag_query *query)
{
    int err = list_family(diag, query, AF_INET);

    return err ? err : list_family(diag, query, AF_INET6);
}

int diag_abort(int diag, const struct diag_socket *socket)
{
    _Alignas(struct nlmsghdr) char buffer[REQUEST_SIZE] = {0};
    struct nlmsghdr *header = mnl_nlmsg_put_header(buffer);

    /* The id holds the socket's cookie, so a new socket on the same ports is safe. */
    start_request(header, SOCK_DESTROY, NLM_F_ACK, socket->family, socket->protocol)->id =
        socket->id;
    int err = netlink_ask(diag, header, NULL, NULL);

    return err == -ESTALE ? -ENOENT : err;
}
