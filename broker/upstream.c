#include "broker/upstream.h"

#include "broker/dial.h"
#include "broker/failure.h"
#include "broker/http1_server.h"
#include "broker/http2.h"
#include "broker/places.h"
#include "broker/tunnel.h"
#include "broker/verify.h"

/* For one request: all, and those at a connection that did not end by serving others. */
#define TRIES_MAX 200
#define VAIN_TRIES_MAX 3

static void find_server(struct exchange *exchange);

/* NOLINTBEGIN(misc-no-recursion): only a kept tunnel is ready at once, and a client has one */

static void begin(struct conn *conn)
{
    struct client *client = conn->client;
    struct exchange *waiting[STREAMS_MAX]; /* the newest first */
    size_t count = 0;

    for (struct side *side; (side = LIST_FIRST(&conn->sides)); side_unlink(side))
        waiting[count++] = side->exchange;
    conn_allow_seconds(conn, 0);
    if (client->is_relayed)
        conn_set_handler(conn, &tunnel_handler, NULL);
    else if (conn->tls ? tls_chose_http2(conn->tls) : client->is_h2c)
        http2_begin(conn);
    else
        http1_server_begin(conn);
    client->serves_http1 = conn->handler == &http1_server_handler;
    client->has_verified = conn->tls;
    for (size_t i = count; i-- > 0;) {
        if (i < count - 1 && conn->handler != &http2_handler) {
            find_server(waiting[i]);
            continue;
        }
        exchange_join(waiting[i], conn);
        exchange_send(waiting[i]);
    }
    conn_touch(conn);
}

static void on_gone(struct conn *conn)
{
    struct client *client = conn->client;

    if (client) {
        LIST_REMOVE(conn, of_client);
        client->tunnel = client->tunnel == conn ? NULL : client->tunnel;
    }
    exchanges_leave(conn);
}

/* One that has failed is returned too, so that its exchange is told in the usual way. */
static struct conn *dial(struct client *client)
{
    conns_make_room();
    struct conn *conn = conn_new(-1, &(const struct handler){0});

    dial_prepare(conn);
    conn->client = client;
    conn->on_drained = exchanges_resume;
    conn->on_gone = on_gone;
    LIST_INSERT_HEAD(&client->servers, conn, of_client);
    route_start(conn, client->doubts_address);
    client->doubts_address = false;
    return conn;
}

static bool can_take(const struct conn *conn, const struct exchange *exchange)
{
    const struct client *client = conn->client;

    if (conn->state > CONN_OPEN || conn->input != INPUT_OPEN || conn->is_retired ||
        conn == client->tunnel)
        return false;
    if (conn->handler == &http1_server_handler)
        return conn->side_count == 0 && conn->deadline_s >= broker.now_s;
    if (exchange->client.head.upgrades || client->is_relayed)
        return false;
    if (conn->handler == &http2_handler)
        return !client->needs_http1 && conn->side_count < client->streams_max;
    /* Until the first is ready, nobody knows whether one will do for all. */
    return conn->side_count < (client->serves_http1 ? 1 : client->streams_max);
}

/* A server is offered what the client has offered, so that it answers as it would directly. */
static bool offers_http2(const struct exchange *exchange, const struct client *client)
{
    return !exchange->client.head.upgrades && !client->needs_http1 &&
           (client->speaks_http2 || client->needs_http2);
}

static void find_server(struct exchange *exchange)
{
    struct client *client = exchange->client.conn->client;
    struct conn *conn, *tunnel = NULL;

    LIST_FOREACH (conn, &client->servers, of_client)
        if (can_take(conn, exchange))
            break;
    if (!conn) {
        tunnel = TAKE(client->tunnel);
        tunnel = tunnel && tunnel->state == CONN_OPEN ? tunnel : NULL;
        conn = tunnel ?: dial(client);
        struct dialling *state = conn->context;

        state->offers_http2 = offers_http2(exchange, client);
        state->on_done = begin;
        conn->is_retired |= client->is_relayed;
    }
    exchange_join(exchange, conn);
    if (conn->handler != &dial_handler) {
        exchange_send(exchange);
    } else if (tunnel) {
        tunnel->is_holding = tunnel->held.len > 0;
        dial_handler.on_ready(tunnel);
    }
}
/* NOLINTEND(misc-no-recursion) */

void upstream_send(struct exchange *exchange)
{
    if (places_take(exchange))
        find_server(exchange);
}

bool upstream_send_next(void)
{
    struct exchange *exchange = places_next();

    if (exchange)
        find_server(exchange);
    return exchange;
}

void upstream_keep_tunnel(struct client *client, struct conn *server)
{
    dial_prepare(server)->is_tunnelled = true;
    client->tunnel = server;
}

void upstream_drop_all(struct client *client)
{
    for (struct conn *conn; (conn = LIST_FIRST(&client->servers));) {
        LIST_REMOVE(conn, of_client);
        conn->client = NULL;
        if (conn->handler == &dial_handler || !LIST_EMPTY(&conn->sides))
            conn_abort(conn, ECONNABORTED);
        else
            conn_finish(conn);
    }
    client->tunnel = NULL;
}

void upstream_forget(struct client *client)
{
    upstream_drop_all(client);
    if (client->lookup)
        lookup_end(client->lookup);
    free(client->lookup);
}

/* ---- When it fails ---- */

/* For a connection that never became ready. Returns whether another, made otherwise, might. */
static bool dials_otherwise(struct client *client, const struct conn *server)
{
    if (server->error == ENOPROTOOPT && !((const struct dialling *)server->context)->offers_http2)
        return client->needs_http2 = true;
    /* Where the name has moved, its old address may be another's by now. */
    client->doubts_address |= server->error == EPROTO && client->has_verified;
    return server->error == EPROTO && client->has_verified;
}

static bool is_safe(const char *method)
{
    return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0 ||
           strcmp(method, "OPTIONS") == 0;
}

static bool may_repeat(struct exchange *exchange, struct client *client, const struct conn *server)
{
    if (server->handler == &dial_handler)
        return dials_otherwise(client, server);
    return !client->is_relayed && !failure_is_kernels(server) &&
           (exchange->is_unseen ||
            (failure_may_be_idleness(exchange, server) && is_safe(exchange_method(exchange))));
}

void upstream_on_lost(struct exchange *exchange, struct conn *server)
{
    struct client *client = exchange->client.conn->client;

    if (!exchange->server.has_head)
        head_clear(&exchange->server.head);
    exchange->vain_tries += !server->has_served || !(conn_is_closed(server) || server->is_retired);
    if (!exchange->server.has_head && may_repeat(exchange, client, server) &&
        exchange->has_whole_body && ++exchange->tries < TRIES_MAX &&
        exchange->vain_tries < VAIN_TRIES_MAX)
        find_server(exchange);
    else
        failure_tell(exchange, server, server->handler != &dial_handler);
}
