#include "broker/dial.h"

#include "broker/signing.h"
#include "broker/verify.h"

#define STEP_SECONDS 60

/* With a secret as that is now. The sandbox never sees the reply. */
static char *login_for_proxy(const struct client *client)
{
    AUTO(scrub_free) struct scrub unused = {0};
    struct signing signing = signing_start(client->proxy_secrets, &unused);

    if (!client->proxy_login)
        return NULL;
    return client->proxy_secrets ? signing_swap(&signing, client->proxy_login)
                                 : xstrdup(client->proxy_login);
}

static void ask_proxy(struct conn *conn)
{
    const struct client *client = conn->client;
    char buffer[NAME_LEN_MAX + 1];
    AUTO_FREE char *host =
        xasprintf("%s:%u", target_host(&client->target, buffer), client->target.port);
    AUTO_FREE char *login = login_for_proxy(client);
    AUTO_FREE char *request =
        xasprintf("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s%s%s\r\n", host, host,
                  login ? "Proxy-Authorization: " : "", login ?: "", login ? "\r\n" : "");

    conn_print(conn, request);
}

/* It comes after each step: connecting, the proxy's reply, and the handshake. */
static void on_ready(struct conn *conn)
{
    const struct dialling *state = conn->context;
    const struct client *client = conn->client;

    conn_allow_seconds(conn, STEP_SECONDS);
    if (client->is_proxied && !state->is_tunnelled)
        ask_proxy(conn);
    else if (client->is_tls && !conn->tls)
        conn_start_tls(conn, verify_connect(&client->target, state->offers_http2), NULL, 0);
    else
        state->on_done(conn);
}

static void on_data(struct conn *conn, const char *data, size_t len)
{
    struct dialling *state = conn->context;
    struct reply_input input = {data, len, 0};

    /* Through a tunnel, a server may speak first. */
    if (state->is_tunnelled) {
        conn_hold(conn, data, len);
        return;
    }
    if (reply_read(&state->reply, &state->head, &input) == REPLY_WANTS_MORE)
        return;
    if (state->head.status / 100 != 2 || !state->reply.switches) {
        conn_abort(conn, EREMOTEIO);
        return;
    }
    state->is_tunnelled = true;
    if (input.len > 0)
        conn_hold(conn, input.at, input.len);
    on_ready(conn);
}

static void end_if_over(struct side *side)
{
    struct conn *conn = side->conn;

    if (!side_is_abandoned(side))
        return;
    side_leave(side, false);
    /* A stream that is reset at once may be followed by one that is not. */
    if (LIST_EMPTY(&conn->sides) && conn->is_retired)
        conn_abort(conn, ECONNABORTED);
}

static void on_free(struct conn *conn)
{
    struct dialling *state = conn->context;

    reply_clear(&state->reply);
    head_clear(&state->head);
}

const struct handler dial_handler = {
    .on_ready = on_ready,
    .on_data = on_data,
    .on_unreached = route_go_on,
    .on_free = on_free,
    .end_if_over = end_if_over,
};

struct dialling *dial_prepare(struct conn *conn)
{
    struct dialling *state = xcalloc(1, sizeof(*state));

    state->reply.is_for_connect = true;
    conn_set_handler(conn, &dial_handler, state);
    return state;
}
