#include "daemon/children/dns_route.h"

#include "base/paths.h"
#include "base/resolv_conf.h"

#define RESOLVED_STUB "127.0.0.53"
#define RESOLVED_UPLINKS "/run/systemd/resolve/resolv.conf"
#define CONTAINER_ID_LEN 64

/* On whatever port: an option of a pod's dnsConfig can add any line to its resolv.conf. */
static bool is_barred(const struct spec *spec, const struct endpoint *server)
{
    struct server_list barred = server_list_of(spec->barred_servers);

    return server_list_has(&barred, &(struct endpoint){.addr = server->addr, .port = PORT_DNS});
}

/* A server on a loopback of the sandbox's own would be the sandbox itself. */
static struct server_list usable(const struct spec *spec)
{
    struct server_list all = server_list_of(spec->nameservers), servers = {0};

    for (size_t i = 0; i < all.count; i++)
        if ((!spec->own_netns || !addr_is_loopback(&all.at[i].addr)) &&
            !is_barred(spec, &all.at[i]))
            servers.at[servers.count++] = all.at[i];
    return servers;
}

static bool are_among(const struct server_list *servers, const char *list)
{
    struct server_list others = server_list_of(list);
    size_t found = 0;

    for (size_t i = 0; i < servers->count; i++)
        found += server_list_has(&others, &servers->at[i]);
    return found == servers->count;
}

void dns_route_settle(struct spec *spec)
{
    AUTO(resolv_conf_free) struct resolv_conf hosts = resolv_conf_read(HOST_RESOLV_CONF);
    spec_set(&spec->barred_servers, NULL);
    struct server_list all = server_list_of(spec->nameservers), given = usable(spec);
    bool is_behind_stub = spec->kind->is_container && spec->own_netns &&
                          strcmp(hosts.nameservers, RESOLVED_STUB " ") == 0;
    AUTO(resolv_conf_free)
    struct resolv_conf uplinks =
        is_behind_stub ? resolv_conf_read(RESOLVED_UPLINKS) : resolv_conf_parse(NULL);

    if (!spec->search)
        spec->search = xasprintf("%s %s", spec->own_domain ? spec->own_domain : "", hosts.search);
    /* One that is inside must stay on the list, for a ceiling to bar it. */
    spec->has_uplinks = false;
    for (size_t i = 0; !spec->has_engines_servers && i < all.count; i++)
        if (spec_has_server_inside(spec, &all.at[i]))
            return;
    /* An engine asks the servers behind the stub, which itself drops single labels and ".local". */
    spec->has_uplinks = uplinks.nameservers[0] && are_among(&given, uplinks.nameservers);
    if (spec->has_uplinks || are_among(&given, hosts.nameservers))
        spec_set(&spec->nameservers, spec->has_uplinks ? uplinks.nameservers : NULL);
}

/* Such a container gains Docker's DNS when it joins a network. `attach --cgroup` may
 * mean one too. */
static bool may_be_dockers(const struct sandbox *sandbox)
{
    bool has_id = false;

    for (const char *at = sandbox->path; *at && !has_id; at++)
        has_id = strspn(at, "0123456789abcdef") == CONTAINER_ID_LEN;
    return (has_id || sandbox->spec.kind->is_container) && !sandbox->spec.kind->is_of_pod;
}

int dns_route_of(const struct sandbox *sandbox, struct dns_route *route)
{
    const struct spec *spec = &sandbox->spec;
    struct server_list servers = usable(spec);
    bool has_upstream = postern.config.upstream != NULL;
    const char *engine = spec->engine_dns ?: may_be_dockers(sandbox) ? DOCKER_DNS : "";
    struct endpoint address;

    route->count = has_upstream && spec->has_uplinks ? 0 : (uint32_t)servers.count;
    memcpy(route->servers, servers.at, sizeof(servers.at));
    route->servers_are_for_all = !has_upstream && !spec->has_uplinks;
    route->engine_is_for_all = !has_upstream;
    route->is_clusters = spec->kind->is_of_pod;
    route->engine_is_known = spec->engine_dns && !spec->barred_servers;
    /* An engine's DNS forwards to the container's own servers, and so would ask a barred one. */
    if (!spec->own_netns || spec->barred_servers || endpoint_parse(engine, PORT_DNS, &address))
        return -1;
    AUTO_FD int netns = netns_of_socket(sandbox->sockets.fd[0]);
    int fd = netns < 0 ? netns
                       : netns_socket(netns, addr_is_v4(&address.addr) ? AF_INET : AF_INET6,
                                      SOCK_DGRAM | SOCK_NONBLOCK, 0);

    if (fd < 0)
        say("%s: cannot ask its engine's DNS: %s", spec->name, strerror(-fd));
    else
        route->engine = address;
    return fd < 0 ? -1 : fd;
}
