#include "broker/route.h"

#include "broker/kernel.h"

#define FIRST_SECONDS 1 /* for an address while there may be another */
#define LAST_SECONDS 30

/*
 * A handshake proves that the address is the name's. Without one, a look-up must have said so; and
 * for a plain name too, since a brokered host with a wildcard certificate may ignore the name.
 */
static bool needs_grant(const struct client *client)
{
    uint32_t found = policy_match_address(&broker.policy, &client->destination.addr, PROTOCOL_TCP,
                                          client->destination.port)
                         .found;

    const char *name = client->target.name;
    /* A name with an entry of its own would lift the address's request rules. */
    bool goes_by_address =
        needs_broker(found) && !client->is_relayed &&
        !(policy_match_name(&broker.policy, name, PROTOCOL_TCP, client->destination.port).found &
          FOUND_ALLOW);
    bool is_proven = client->is_tls && needs_broker(client->rules.found);

    return name[0] && !is_proven && !goes_by_address &&
           strcmp(name, client->destination.name) != 0 && !client_shows_short_name(client);
}

static int connect_to_destination(struct conn *conn)
{
    const struct client *client = conn->client;
    const struct target *target = &client->target, *to = &client->destination;
    struct route *route = conn->context;
    struct purpose purpose = {.addr = target->name[0] ? to->addr : target->addr,
                              .port = target->port,
                              .is_proxied = client->is_proxied || client->is_to_proxy};

    purpose.needs_grant = !purpose.is_proxied && needs_grant(client);
    name_pack(target->name, &purpose.name);
    route->to = *to;
    int fd = kernel_connect(&(struct endpoint){.addr = to->addr, .port = to->port}, &purpose);

    if (fd < 0)
        return fd;
    conn_connect(conn, fd);
    conn_allow_seconds(conn, route->is_last ? LAST_SECONDS : FIRST_SECONDS);
    return 0;
}

/* The requests have been judged already, by the rules for the first address. */
static bool has_own_rules(const struct addr *addr, uint16_t port)
{
    AUTO(host_rules_free)
    struct host_rules rules = host_rules_gather(&broker.policy, NULL, addr, port);

    ARRAY_EACH (rule, &rules.rules)
        if ((*rule)->kind == RULE_ADDRESS)
            return true;
    return false;
}

/* NULL if the client must stay at its address. */
static const char *name_to_ask(const struct client *client)
{
    const struct target *to = &client->destination;
    bool is_behind_proxy = client->is_proxied || client->is_to_proxy;
    const char *name = client->target.name[0] && !is_behind_proxy ? client->target.name : to->name;

    return name[0] && !has_own_rules(&to->addr, to->port) ? name : NULL;
}

static bool has_failed(const struct route *route, const struct addr *addr)
{
    for (size_t i = 0; i < route->failed_count; i++)
        if (addr_equal(&route->failed[i], addr))
            return true;
    return false;
}

/* Sets the client's destination. Returns false if nothing is left to try. */
static bool choose(struct client *client, struct route *route)
{
    struct target *to = &client->destination;

    for (size_t i = 0; route->has_looked && i < client->lookup->count; i++) {
        const struct addr *addr = &client->lookup->found[i];

        if (has_failed(route, addr) || has_own_rules(addr, to->port))
            continue;
        memcpy(to->name, client->lookup->name, sizeof(to->name));
        to->addr = *addr;
        return true;
    }
    if (route->has_slow)
        *to = route->slow;
    return route->is_last = route->has_slow;
}

/* Returns whether another attempt could do better. */
static bool note_failure(struct client *client, struct route *route, int error)
{
    bool has_no_route = error == ENETUNREACH || error == EHOSTUNREACH || error == EADDRNOTAVAIL;
    /* The kernel refuses an address whose grant has run out, and a look-up renews that. */
    bool may_be_stale = error == EPERM && !route->has_looked && broker.now_s > client->known_s + 1;

    route->error = has_no_route && route->error ? route->error : error;
    if (route->is_last || route->failed_count == COUNT(route->failed) || error == ENOKEY ||
        error == ECONNABORTED || (error == EPERM && !may_be_stale))
        return false;
    if (error != EPERM)
        route->failed[route->failed_count++] = route->to.addr;
    /* Where IPv6 is silent, it is mostly for good. */
    if ((error == ETIMEDOUT || error == EPROTO || error == EPERM) &&
        (!route->has_slow || !addr_is_v4(&route->slow.addr))) {
        route->slow = route->to;
        route->has_slow = true;
    }
    return true;
}

static void try_the_rest(struct conn *conn)
{
    struct route *route = conn->context;

    while (choose(conn->client, route)) {
        int err = connect_to_destination(conn);

        if (!err)
            return;
        if (!note_failure(conn->client, route, -err))
            break;
    }
    conn_abort(conn, route->error);
}

static void on_looked_up(void *context)
{
    struct client *client = context;
    struct conn *conn;

    client->known_s = broker.now_s;
    LIST_FOREACH (conn, &client->servers, of_client)
        if (conn->state == CONN_CONNECTING && conn->fd < 0)
            try_the_rest(conn);
}

/* Returns whether an answer is to come. A client's connections share one look-up. */
static bool look_up(struct client *client, struct route *route)
{
    const char *name = route->has_looked ? NULL : name_to_ask(client);

    if (!name)
        return false;
    route->has_looked = true;
    client->lookup = client->lookup ?: xcalloc(1, sizeof(*client->lookup));
    if (client->lookup->dns)
        return true;
    *client->lookup = (struct lookup){.on_done = on_looked_up, .context = client};
    text_copy(client->lookup->name, sizeof(client->lookup->name), name);
    return lookup_begin(client->lookup);
}

void route_go_on(struct conn *conn, int error)
{
    struct route *route = conn->context;

    conn_allow_seconds(conn, 0);
    if (!note_failure(conn->client, route, error))
        conn_abort(conn, route->error);
    else if (!look_up(conn->client, route))
        try_the_rest(conn);
}

void route_start(struct conn *conn, bool is_doubted)
{
    struct route *route = conn->context;

    route->to = conn->client->destination;
    int err = is_doubted ? -EPROTO : connect_to_destination(conn);

    if (err)
        route_go_on(conn, -err);
}
