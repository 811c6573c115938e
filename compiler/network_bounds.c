#include "compiler/network_bounds.h"

#include "base/bridge.h"
#include "base/paths.h"
#include "base/servers.h"
#include "compiler/short_names.h"
#include "policies/ceiling.h"
#include "policies/index.h"
#include "protocol/compiler_link.h"

#define HOST_FILE_BYTES_MAX (16U << 20)
#define USUAL_DOMAIN "cluster.local"
#define WARNINGS_MAX 16

/* The ceilings, with a step's `build-policy` first. Audit mode allows all, and so is none. */
static const struct policy *ceiling_at(const struct bounds *bounds, size_t index)
{
    bool has_build = bounds->has_build && !bounds->build.audit;

    return has_build && index == 0 ? &bounds->build : bounds_ceiling(bounds, index - has_build);
}

/* Whether every ceiling would let a policy name this address, on the ports of `like`. */
static bool is_covered(const struct bounds *bounds, const struct addr *addr,
                       const struct rule *like)
{
    struct rule rule = {.kind = RULE_ADDRESS,
                        .addr = *addr,
                        .prefix_bits = 128,
                        .protocols = like->protocols,
                        .port_min = like->port_min,
                        .port_max = like->port_max,
                        .path = like->path,
                        .methods = like->methods};
    bool covers = true;

    for (size_t i = 0; ceiling_at(bounds, i); i++)
        covers &= policy_covers(ceiling_at(bounds, i), &rule);
    return covers;
}

struct visit {
    const struct bounds *bounds;
    struct host *host;
};

static void bar_if_beyond(const struct rule *rule, void *context)
{
    const struct visit *visit = context;

    visit->host->is_barred |= !rule->deny && !is_covered(visit->bounds, &visit->host->addr, rule);
}

/* This process cannot list the host's interfaces, so the daemon does, and only if it is asked. */
static enum bridge_place place_on_host(struct bridges *bridges, const struct addr *addr)
{
    char *bytes = NULL;
    size_t len = 0;

    if (!bridges->is_listed &&
        policy_file_reader(COMPILER_INTERFACES, HOST_FILE_BYTES_MAX, &bytes, &len) == 0) {
        bridges->interfaces.at = (struct interface *)bytes;
        bridges->interfaces.count = len / sizeof(struct interface);
    }
    bridges->is_listed = true;
    return bridge_place_of(bridges, addr);
}

/*
 * What an engine writes unasked: a link, the host's own entries, and `host-gateway`, which is the
 * host's address on the bridge. A pod gets none of these from its engine.
 */
static bool is_engines(const struct spec *spec, const struct host *host, const struct hosts *own,
                       struct bridges *bridges)
{
    if (spec->kind->is_of_pod)
        return false;
    if (host->is_engines || hosts_have(own, host))
        return true;
    enum bridge_place place = place_on_host(bridges, &host->addr);

    /* Podman has no bridge to point to for a container on the host's network. */
    return place == BRIDGE_GATEWAY ||
           (place == BRIDGE_BESIDE && strcmp(host->name, "host.containers.internal") == 0);
}

static void bar_hosts(struct spec *spec, const struct policy *policy, const struct bounds *bounds)
{
    AUTO_POLICY struct policy expansions = short_names_expand(spec, policy, NULL);
    AUTO(hosts_free) struct hosts own = {0};
    AUTO(bridges_free) struct bridges bridges = {0};
    AUTO_FREE char *text = NULL;

    if (policy_file_reader(HOST_HOSTS, HOST_FILE_BYTES_MAX, &text, NULL) == 0)
        hosts_add_text(&own, text);
    ARRAY_EACH (host, &spec->hosts) {
        if (addr_is_loopback(&host->addr) && strcmp(host->name, "localhost") == 0)
            continue;
        index_visit_name(policy, host->name, bar_if_beyond, &(struct visit){bounds, host});
        index_visit_name(&expansions, host->name, bar_if_beyond, &(struct visit){bounds, host});
        host->is_barred = host->is_barred && !is_engines(spec, host, &own, &bridges);
    }
}

/* In a private network the server could be the author's own pod, so it must be named exactly. */
static bool may_be_asked(const struct bounds *bounds, const struct endpoint *server)
{
    const struct addr *addr = &server->addr;
    bool may = is_covered(bounds, addr,
                          &(struct rule){.protocols = PROTOCOL_UDP,
                                         .port_min = server->port,
                                         .port_max = server->port});

    for (size_t i = 0; addr_guard(addr) != GUARD_NONE && ceiling_at(bounds, i); i++)
        may &=
            (policy_match_address(ceiling_at(bounds, i), addr, PROTOCOL_UDP, server->port).found &
             (FOUND_EXACT | FOUND_ANY)) != 0;
    return may;
}

static bool is_engines_server(const struct spec *spec, const struct endpoint *server)
{
    AUTO(bridges_free) struct bridges bridges = {0};

    return !spec->kind->is_of_pod &&
           (spec->has_engines_servers || (spec->own_netns && addr_is_docker_dns(&server->addr)) ||
            (server->port == PORT_DNS && place_on_host(&bridges, &server->addr) == BRIDGE_GATEWAY));
}

static void bar_servers(struct spec *spec, const struct bounds *bounds, const char *cluster_dns)
{
    AUTO(resolv_conf_free) struct resolv_conf conf = settings_resolv_conf();
    struct server_list servers = server_list_of(spec->nameservers),
                       usual =
                           server_list_of(spec->kind->is_of_pod ? cluster_dns : conf.nameservers);
    char text[ADDR_TEXT_SIZE];

    for (size_t i = 0; !spec->has_uplinks && i < servers.count; i++) {
        const struct endpoint *server = &servers.at[i];

        if ((server_list_has(&usual, server) && !spec_has_server_inside(spec, server)) ||
            may_be_asked(bounds, server) || is_engines_server(spec, server))
            continue;
        text_append(&spec->barred_servers, addr_format(&server->addr, text));
        text_append(&spec->barred_servers, " ");
    }
}

void network_bounds_apply(struct spec *spec, const struct policy *policy,
                          const struct settings *settings)
{
    if (spec->pod_namespace) {
        free(spec->own_domain);
        spec->own_domain =
            xasprintf("%s.svc.%s", spec->pod_namespace, settings->cluster_domain ?: USUAL_DOMAIN);
    }
    ARRAY_EACH (host, &spec->hosts)
        host->is_barred = false;
    spec_set(&spec->barred_servers, NULL);
    if (!ceiling_at(&settings->bounds, 0))
        return;
    bar_hosts(spec, policy, &settings->bounds);
    bar_servers(spec, &settings->bounds, settings->cluster_dns);
}

char *network_bounds_warnings(const struct spec *spec)
{
    char *lines = spec->warnings ? xstrdup(spec->warnings) : NULL, address[ADDR_TEXT_SIZE];
    AUTO_FREE char *servers =
        xasprintf(spec->pod_namespace
                      ? "not asked, being neither cluster-dns nor covered by the ceiling: %s\n"
                      : "not asked, nor is an engine's DNS that forwards to it, until the ceiling "
                        "covers it on port 53: %s\n",
                  spec->barred_servers ?: "");
    size_t count = 0;

    if (spec->barred_servers)
        text_append(&lines, servers);
    ARRAY_EACH (host, &spec->hosts) {
        if (!host->is_barred || count++ >= WARNINGS_MAX)
            continue;
        AUTO_FREE char *name = text_show(host->name, strlen(host->name));
        AUTO_FREE char *line =
            xasprintf("the hosts entry %s opens nothing: the ceiling does not cover %s\n", name,
                      addr_format(&host->addr, address));

        text_append(&lines, line);
    }
    return lines;
}
