#include "broker/upstream.h"

#include <linux/bpf.h>
#include <llhttp.h>
#include <sys/syscall.h>

#include "broker/fallback.h"
#include "broker/http1.h"
#include "broker/http2.h"
#include "broker/tunnel.h"
#include "broker/verify.h"

#define TRIES_MAX 3
#define FIRST_IPV6_SECONDS 1 /* and then it tries IPv4, if the name has that */
#define PROXY_REPLY_MAX HEAD_BYTES_MAX

/* The state of a connection that is not ready yet. */
struct dialling {
    bool is_for_upgrade; /* and so must be HTTP/1 */
    bool is_tunnelled;   /* the proxy has agreed */
    llhttp_t reply;      /* the proxy's */
    size_t reply_len;
};

static const struct dialect dialling_dialect;

/* ---- When it is ready ---- */

/* NOLINTBEGIN(misc-no-recursion): only a kept tunnel is ready at once, and a client has one */

/* They are listed newest first. */
static struct half *oldest_half(struct conn *conn)
{
    struct half *half, *oldest = NULL;

    LIST_FOREACH (half, &conn->halves, of_conn)
        oldest = half;
    return oldest;
}

static void begin(struct conn *conn)
{
    struct client *client = conn->client;
    struct exchange *waiting[STREAMS_MAX + 1];
    size_t count = 0;

    /* A client may have opened more streams before it heard of the limit. Those are cut short. */
    for (struct half *half; (half = oldest_half(conn));) {
        if (count == COUNT(waiting)) {
            exchange_cancel(half->exchange);
            continue;
        }
        waiting[count++] = half->exchange;
        half_unlink(half);
    }
    conn->deadline_s = 0;
    if (client->is_relayed)
        conn_speak(conn, &tunnel_dialect, NULL);
    else if (conn->tls ? tls_chose_http2(conn->tls) : client->is_h2c)
        http2_begin(conn);
    else
        http1_begin(conn);
    client->serves_http1 = conn->dialect == &http1_dialect && (client->serves_http1 || count > 1);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && conn->dialect != &http2_dialect) {
            upstream_send(waiting[i]);
            continue;
        }
        exchange_join(waiting[i], conn);
        exchange_send(waiting[i]);
    }
    conn_touch(conn);
}

static void ask_proxy(struct conn *conn)
{
    const struct client *client = conn->client;
    char buffer[NAME_LEN_MAX + 1];
    AUTO_FREE char *host =
        xasprintf("%s:%u", target_host(&client->target, buffer), client->target.port);
    AUTO_FREE char *request =
        xasprintf("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s%s%s\r\n", host, host,
                  client->proxy_login ? "Proxy-Authorization: " : "", client->proxy_login ?: "",
                  client->proxy_login ? "\r\n" : "");

    conn_write(conn, request, strlen(request));
}

/* It comes after each step: connecting, the proxy's reply, and the handshake. */
static void on_ready(struct conn *conn)
{
    const struct dialling *state = conn->state;
    const struct client *client = conn->client;

    conn->deadline_s = broker.now_s + CONNECT_SECONDS;
    if (!client)
        conn_abort(conn, ECONNABORTED);
    else if (client->is_proxied && !state->is_tunnelled)
        ask_proxy(conn);
    else if (client->is_tls && !conn->tls)
        conn_start_tls(conn, verify_connect(&client->target, !state->is_for_upgrade), NULL, 0);
    else
        begin(conn);
}

static int on_proxy_replied(llhttp_t *parser)
{
    return parser->status_code / 100 == 2 ? 2 : -1; /* 2: no body, and another protocol follows */
}

static void on_data(struct conn *conn, const char *data, size_t len)
{
    struct dialling *state = conn->state;

    /* Through a tunnel, a server may speak first. */
    if (state->is_tunnelled) {
        conn_hold(conn, data, len);
        return;
    }
    llhttp_errno_t result = llhttp_execute(&state->reply, data, len);

    if (result == HPE_PAUSED_UPGRADE) {
        const char *rest = llhttp_get_error_pos(&state->reply);

        state->is_tunnelled = true;
        if (rest < data + len)
            conn_hold(conn, rest, len - (size_t)(rest - data));
        on_ready(conn);
    } else if (result != HPE_OK || (state->reply_len += len) > PROXY_REPLY_MAX) {
        conn_abort(conn, ECONNREFUSED);
    }
}

static void on_free(struct conn *conn)
{
    free(conn->state);
}

static void settle(struct half *half)
{
    struct conn *conn = half->conn;

    if (!half_is_abandoned(half))
        return;
    half_leave(half, false);
    /* A stream that is reset at once may be followed by one that is not. */
    if (LIST_EMPTY(&conn->halves) && conn->is_spent)
        conn_abort(conn, ECONNABORTED);
}

static const struct dialect dialling_dialect = {
    .on_ready = on_ready,
    .on_data = on_data,
    .on_free = on_free,
    .send_data = half_queue,
    .settle = settle,
};

/* ---- Making one ---- */

static void on_gone(struct conn *conn)
{
    struct client *client = conn->client;

    if (client) {
        LIST_REMOVE(conn, of_client);
        client->tunnel = client->tunnel == conn ? NULL : client->tunnel;
    }
    exchanges_leave(conn);
}

static struct dialling *dialling_new(void)
{
    static const llhttp_settings_t settings = {.on_headers_complete = on_proxy_replied};
    struct dialling *state = xcalloc(1, sizeof(*state));

    llhttp_init(&state->reply, HTTP_RESPONSE, &settings);
    return state;
}

/*
 * A handshake proves that the address is the name's. Without one, a look-up must have said so; and
 * for a plain name too, since a brokered host with a wildcard certificate may ignore the name.
 */
static bool needs_grant(const struct client *client)
{
    uint32_t found = policy_match_address(&broker.policy, &client->turned.addr, PROTOCOL_TCP,
                                          client->turned.port)
                         .found;

    const char *name = client->target.name;
    /* A name with an entry of its own would lift the address's request rules. */
    bool goes_by_address =
        needs_broker(found) && !client->is_relayed &&
        !(policy_match_name(&broker.policy, name, PROTOCOL_TCP, client->turned.port).found &
          FOUND_ALLOW);
    bool is_proven = client->is_tls && needs_broker(client->rules.found);

    return name[0] && !is_proven && !goes_by_address && strcmp(name, client->turned.name) != 0 &&
           !client_shows_short_name(client);
}

static int state_purpose(int fd, const struct client *client)
{
    const struct target *target = &client->target;
    struct purpose purpose = {.addr = target->name[0] ? client->turned.addr : target->addr,
                              .port = target->port,
                              .is_proxied = client->is_proxied || client->is_to_proxy};
    union bpf_attr call;

    purpose.needs_grant = !purpose.is_proxied && needs_grant(client);
    name_pack(target->name, &purpose.name);
    memset(&call, 0, sizeof(call));
    call.map_fd = (uint32_t)broker.purposes;
    call.key = (uintptr_t)&fd;
    call.value = (uintptr_t)&purpose;
    return purpose.is_proxied || purpose.needs_grant
               ? (int)syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &call, sizeof(call))
               : 0;
}

/* One that has failed is returned too, so that its exchange is told in the usual way. */
static struct conn *dial(struct client *client)
{
    struct sockaddr_storage address;
    socklen_t len = endpoint_to_sockaddr(
        &(struct endpoint){.addr = client->turned.addr, .port = client->turned.port}, &address);
    int fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int error =
        fd < 0 || state_purpose(fd, client) < 0 || connect(fd, (struct sockaddr *)&address, len) < 0
            ? errno
            : EINPROGRESS;
    struct conn *conn = conn_new(fd, &dialling_dialect, true);

    conn->state = dialling_new();
    conn->is_server = true;
    conn->client = client;
    conn->on_drained = exchanges_resume;
    conn->on_gone = on_gone;
    conn->deadline_s = broker.now_s + (addr_is_v4(&client->turned.addr) || client->has_tried_others
                                           ? CONNECT_SECONDS
                                           : FIRST_IPV6_SECONDS);
    LIST_INSERT_HEAD(&client->servers, conn, of_client);
    if (error != EINPROGRESS)
        conn_abort(conn, error);
    return conn;
}

/* Until the first is ready, nobody knows whether one will do for all. */
static bool can_take(const struct conn *conn, const struct exchange *exchange)
{
    const struct client *client = conn->client;

    if (conn->is_spent || conn->has_ended || conn == client->tunnel)
        return false;
    if (conn->dialect == &http1_dialect)
        return LIST_EMPTY(&conn->halves);
    return !exchange->client.head.upgrades && !client->is_relayed &&
           (conn->dialect == &http2_dialect || LIST_EMPTY(&conn->halves) || !client->serves_http1);
}

void upstream_send(struct exchange *exchange)
{
    struct client *client = exchange->client.conn->client;
    struct conn *conn, *tunnel = NULL;

    LIST_FOREACH (conn, &client->servers, of_client)
        if (can_take(conn, exchange))
            break;
    if (!conn) {
        tunnel = TAKE(client->tunnel);
        conn = tunnel ?: dial(client);
        ((struct dialling *)conn->state)->is_for_upgrade = exchange->client.head.upgrades;
        conn->is_spent |= client->is_relayed;
    }
    exchange->tries++;
    exchange_join(exchange, conn);
    if (conn->dialect != &dialling_dialect) {
        exchange_send(exchange);
    } else if (tunnel && !tunnel->is_dead) {
        tunnel->is_holding = evbuffer_get_length(tunnel->held) > 0;
        on_ready(tunnel);
    }
}
/* NOLINTEND(misc-no-recursion) */

void upstream_keep_tunnel(struct client *client, struct conn *server)
{
    struct dialling *state = dialling_new();

    state->is_tunnelled = true;
    conn_speak(server, &dialling_dialect, state);
    client->tunnel = server;
}

void upstream_drop_all(struct client *client)
{
    for (struct conn *conn; (conn = LIST_FIRST(&client->servers));) {
        LIST_REMOVE(conn, of_client);
        conn->client = NULL;
        if (conn->dialect == &dialling_dialect || !LIST_EMPTY(&conn->halves))
            conn_abort(conn, ECONNABORTED);
        else if (!conn->finishes && !conn->is_dead)
            conn_finish(conn);
    }
    client->tunnel = NULL;
}

/* ---- When it fails ---- */

static char *explain(const struct conn *server)
{
    long result = server->tls ? SSL_get_verify_result(server->tls) : X509_V_OK;

    if (result != X509_V_OK)
        return xasprintf(
            "postern: server-failed: its certificate was refused, so nothing was sent: %s\n",
            X509_verify_cert_error_string(result));
    return xasprintf("postern: server-failed: %s\n",
                     server->error ? strerror(server->error) : "it reset the stream");
}

void upstream_on_lost(struct exchange *exchange, struct conn *server, bool was_unseen)
{
    struct client *client = exchange->client.conn->client;
    const struct head *head = &exchange->client.head;
    const char *method = exchange_method(exchange);
    /* It may have closed an idle connection just as the request was sent. */
    bool was_stale = server->has_served && server->is_dead && server->error != ECONNABORTED;
    bool is_safe = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
    bool is_kernels = server->error == EPERM || server->error == ECONNABORTED;

    head_clear(&exchange->server.head);
    exchange->is_unseen = was_unseen;
    if (server->error == ENOKEY)
        client_report(client, REASON_WRONG_ADDRESS);
    if (server->is_connecting && !is_kernels && server->error != ENOKEY && exchange->tries == 1) {
        bool is_first = !client->has_tried_others;

        client->has_tried_others = true;
        if (!is_first || fallback_move(client) || server->error == ETIMEDOUT) {
            upstream_send(exchange);
            return;
        }
    }
    if (client->is_relayed)
        return;
    if (!head->has_body && exchange->tries < TRIES_MAX && (was_unseen || (was_stale && is_safe))) {
        upstream_send(exchange);
    } else if (server->error == ENOKEY) {
        exchange_answer(exchange, 403,
                        "postern: wrong-address: that name was not looked up as this address\n");
    } else if (is_kernels) {
        exchange_answer(exchange, 403,
                        "postern: refused: an upload limit is used up, or the host is no longer "
                        "allowed; the log says which\n");
    } else if (!was_unseen &&
               !was_stale) { /* else the client sees what it would have, and tries again */
        AUTO_FREE char *text = explain(server);

        client_report(client, REASON_SERVER_FAILED);
        exchange_answer(exchange, 502, text);
    }
}
