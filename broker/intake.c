/*
 * A stream is read with the kernel's own parser of openings until it is known to be one of these:
 *
 *   TLS for a plain name that is behind a proxy, or has +unchecked, is relayed unread.
 *   Any other TLS is ended here, and its requests are judged.
 *   HTTP in the clear has its requests judged.
 *   Any other protocol is relayed, if its whole port is allowed.
 */
#include "broker/intake.h"

#include "bpf/opening.h"
#include "broker/authority.h"
#include "broker/gate.h"
#include "broker/http1_client.h"
#include "broker/http2.h"
#include "broker/tunnel.h"
#include "broker/upstream.h"
#include "broker/verify.h"

/* How long a silent client may keep a server that speaks first waiting. */
#define PATIENCE_US 100000
/* While others wait: for a connection that has been served, and for one that has not. */
#define CROWDED_IDLE_SECONDS 1
#define CROWDED_OPENING_SECONDS 10
#define DISTRUST_SECONDS 2
#define WORD_GET 0x676574 /* "get" */

struct sniffing {
    bool is_get;
    struct opening opening;
    enum opening_result result;
    struct queue seen;
    struct event *patience;
    bool has_relayed; /* a byte has passed in either direction, so it can only stay a relay */
};

static LIST_HEAD(, client) clients;
static size_t client_count;

static void refuse(struct client *client, enum reason reason, bool is_opening)
{
    struct log_event event = client_event(client, reason);

    event.is_opening = is_opening;
    event.aborted = !is_opening;
    broker_report(&event);
    conn_abort(client->conn, ECONNABORTED);
}

/* ---- Relaying ---- */

/*
 * The kernel redirects a stream for a plain name only where a brokered one has the same address. If
 * that were relayed, a client could send it the other name's requests, and browsers do so by
 * themselves.
 */
static bool may_relay_tls(const struct client *client)
{
    uint32_t found = client->rules.found;

    return !needs_broker(found) &&
           (client->is_proxied || (client->shows_sni && (found & FOUND_UNCHECKED)));
}

/* Why its bytes may not pass unread, or else a reason that passes. */
static enum reason judge_relay(const struct client *client)
{
    uint32_t found = client->rules.found;
    struct verdict verdict = verdict_of_request(found, FOUND_ALLOW);

    if (verdict.action == ACTION_REFUSE)
        return client->shows_sni && verdict.reason != REASON_DENIED ? REASON_SERVER_NAME
                                                                    : verdict.reason;
    if (client->shows_sni)
        return may_relay_tls(client) ? REASON_NAME_RULE : REASON_NOT_BROKERED;
    return (found & (FOUND_WHOLE | FOUND_AUDIT)) && !client->rules.inspects ? REASON_NAME_RULE
                                                                            : REASON_BAD_OPENING;
}

static void start_relay(struct client *client)
{
    struct exchange *exchange = exchange_new(client->conn);

    client->is_relayed = exchange->client.has_head = true;
    conn_allow_seconds(client->conn, 0);
    upstream_send(exchange);
}

static void stop_relay(struct client *client)
{
    struct side *side = LIST_FIRST(&client->conn->sides);

    if (side)
        side_leave(side, false);
    client->is_relayed = false;
    conn_pause(client->conn, false);
}

static void relay(struct client *client, const char *seen, size_t len)
{
    enum reason reason = judge_relay(client);

    if (!reason_passes(reason)) {
        refuse(client, reason, true);
        return;
    }
    conn_set_handler(client->conn, &tunnel_handler, NULL);
    if (!client->is_relayed)
        start_relay(client);
    if (len > 0)
        tunnel_handler.on_data(client->conn, seen, len);
}

/* ---- TLS and HTTP ---- */

static void on_secured(struct conn *conn)
{
    const char *shown = SSL_get_servername(conn->tls, TLSEXT_NAMETYPE_host_name);
    struct target named = conn->client->target;

    /* Two parsers have read the name, and must agree. */
    if (shown &&
        (!target_parse(shown, strlen(shown), &named) || !target_is(&named, &conn->client->target)))
        refuse(conn->client, REASON_BAD_OPENING, true);
    else if (tls_chose_http2(conn->tls))
        http2_begin(conn);
    else
        http1_client_begin(conn);
}

static void on_too_slow(struct conn *conn)
{
    if (conn->client->has_spoken)
        client_report(conn->client, REASON_BROKER_LIMIT, CAUSE_SLOW);
}

static const struct handler handshake_handler = {.on_ready = on_secured, .on_timeout = on_too_slow};

static void take_tls(struct client *client, const struct opening *opening, bool is_sound,
                     const char *seen, size_t len)
{
    struct target named = {.addr = client->target.addr};
    bool is_readable = !opening->has_name || target_parse(opening->name, opening->name_len, &named);

    if (!is_readable || (opening->has_name && !is_sound) ||
        (!named.name[0] && !client->is_proxied && !addr_equal(&named.addr, &client->target.addr))) {
        refuse(client, REASON_BAD_OPENING, true);
        return;
    }
    /* A proxy has looked up the name in the CONNECT, and no other. */
    bool is_as_asked =
        !client->is_proxied || !opening->has_name || target_is(&named, &client->target);

    named.port = client->target.port;
    named.addr = client->target.addr;
    if (!client->is_proxied || !is_as_asked)
        client_set_target(client, &named);
    client->shows_sni = named.name[0];
    if (!is_as_asked || (!client->shows_sni && client->target.name[0] &&
                         !(client->rules.found & FOUND_UNCHECKED))) {
        refuse(client, is_as_asked ? REASON_BAD_OPENING : REASON_WRONG_ADDRESS, true);
        return;
    }
    struct verdict verdict = gate_judge_host(client);

    if (verdict.action == ACTION_REFUSE) {
        refuse(client,
               verdict.reason == REASON_DENIED ? REASON_DENIED
               : client->shows_sni             ? REASON_SERVER_NAME
                                               : REASON_BAD_OPENING,
               true);
    } else if (may_relay_tls(client)) {
        client->shows_sni = true;
        relay(client, seen, len);
    } else {
        client->is_tls = true;
        conn_set_handler(client->conn, &handshake_handler, NULL);
        conn_start_tls(client->conn, authority_accept(&client->target), seen, len);
    }
}

static void take_http(struct client *client, bool is_http2, const char *seen, size_t len)
{
    client->is_h2c = is_http2;
    (is_http2 ? http2_begin : http1_client_begin)(client->conn);
    client->conn->handler->on_data(client->conn, seen, len);
}

/* ---- Which it is ---- */

static void decide(struct client *client, struct sniffing *state)
{
    struct opening opening = state->opening; /* the state goes with its handler */
    size_t len = state->seen.len;
    AUTO(queue_free) struct queue taken = queue_take(&state->seen);
    const char *seen = queue_bytes(&taken);
    enum opening_result result = state->result;
    bool has_relayed = state->has_relayed;

    bool is_tls =
        opening.state < AT_BLANKS && (result != OPENING_OTHER || (len > 1 && seen[1] == 3));
    /* On these ports a server may take anything for a request. */
    bool is_http = !is_tls && result != OPENING_SSH &&
                   (opening.is_http || result == OPENING_BAD || port_is_web(client->target.port));

    if (!is_tls && !is_http) {
        relay(client, seen, len);
        return;
    }
    if (has_relayed) {
        refuse(client, REASON_BAD_OPENING, true);
        return;
    }
    if (client->is_relayed)
        stop_relay(client);
    conn_allow_seconds(client->conn, OPENING_SECONDS);
    if (is_tls)
        take_tls(client, &opening, result == OPENING_DONE, seen, len);
    else
        take_http(client, opening.is_pri && opening.is_http, seen, len);
}

/* It still watches: a first line that turns out to be a request never reaches its end. */
static void relay_for_now(struct client *client, struct sniffing *state)
{
    size_t len = state->seen.len;

    if (len > 0 && state->opening.state < AT_BLANKS)
        return;
    if (!client->is_relayed)
        start_relay(client);
    state->has_relayed |= len > 0;
    if (len > 0)
        tunnel_handler.on_data(client->conn, queue_bytes(&state->seen), len);
    queue_free(&state->seen);
}

static void on_impatient(int fd UNUSED, short what UNUSED, void *arg)
{
    struct conn *conn = arg;

    if (!conn_is_closed(conn) && reason_passes(judge_relay(conn->client)))
        relay_for_now(conn->client, conn->context);
}

/* Servers also take HTTP/0.9, and odd blanks around a method. llhttp then refuses those. */
static void sniff_byte(struct sniffing *state, uint8_t byte)
{
    struct opening *opening = &state->opening;
    bool is_after_method =
        opening->state == AT_METHOD && !opening->has_lower_case && opening->count >= strlen("GET");

    state->is_get =
        opening->state == AT_METHOD ? is_after_method && opening->word == WORD_GET : state->is_get;
    bool is_odd_blank = byte && strchr("\v\f\x1c\x1d\x1e\x1f\x85\xa0", byte);
    bool is_before_method = opening->state == AT_START || opening->state == AT_BLANKS;

    state->result = opening_read(opening, is_odd_blank && is_before_method ? ' ' : byte);
    opening->is_http |= (state->is_get && (opening->has_path || opening->is_absolute)) ||
                        (is_after_method && is_odd_blank);
}

static void on_data(struct conn *conn, const char *data, size_t len)
{
    struct sniffing *state = conn->context;
    struct client *client = conn->client;

    if (!client->has_spoken && !client->is_relayed)
        conn_allow_seconds(conn, OPENING_SECONDS);
    client->has_spoken = true;
    queue_add(&state->seen, data, len);
    for (size_t i = 0; i < len && state->result < OPENING_DONE && !state->opening.is_http; i++)
        sniff_byte(state, (uint8_t)data[i]);
    if (state->result >= OPENING_DONE || state->opening.is_http)
        decide(client, state);
    else if (state->has_relayed)
        relay_for_now(client, state);
    else if (state->patience)
        evtimer_add(state->patience, &(struct timeval){.tv_usec = PATIENCE_US});
}

static void on_end(struct conn *conn)
{
    struct sniffing *state = conn->context;

    if (!conn->client->has_spoken && !state->patience) {
        conn_finish(conn);
        return;
    }
    state->result = OPENING_OTHER;
    state->opening.state = AT_BLANKS;
    decide(conn->client, state);
    if (conn_is_in_use(conn) && conn->handler->on_end)
        conn->handler->on_end(conn);
}

static void on_free(struct conn *conn)
{
    struct sniffing *state = conn->context;

    if (state->patience)
        event_free(state->patience);
    queue_free(&state->seen);
}

static void send_data(struct side *side, const char *data, size_t len)
{
    ((struct sniffing *)side->conn->context)->has_relayed = true;
    tunnel_handler.send_data(side, data, len);
}

static void sniff(struct client *client)
{
    static struct handler handler;
    struct sniffing *state = xcalloc(1, sizeof(*state));

    handler = tunnel_handler;
    handler.on_data = on_data;
    handler.on_end = on_end;
    handler.on_timeout = on_too_slow;
    handler.on_free = on_free;
    handler.send_data = send_data;
    state->opening.is_strict = port_is_web(client->target.port);
    if (!state->opening.is_strict) {
        state->patience = must(evtimer_new(broker.loop, on_impatient, client->conn));
        evtimer_add(state->patience, &(struct timeval){.tv_usec = PATIENCE_US});
    }
    client->has_spoken = false;
    conn_set_handler(client->conn, &handler, state);
    conn_allow_seconds(client->conn, IDLE_SECONDS);
}

/* After a CONNECT, what follows is judged as if it had been sent straight to that host. */
static void on_switch(struct exchange *exchange)
{
    struct conn *conn = exchange->client.conn, *server = exchange->server.conn;
    struct client *client = conn->client;
    const char *login = head_find(&exchange->client.head, FIELD_PROXY_LOGIN);

    if (exchange->path) {
        tunnel_begin(exchange);
        return;
    }
    client->proxy_login = login ? xstrdup(login) : NULL;
    client->is_to_proxy = false;
    client->is_proxied = true;
    side_unlink(&exchange->server);
    side_leave(&exchange->client, false);
    LIST_REMOVE(server, of_client);
    upstream_drop_all(client);
    LIST_INSERT_HEAD(&client->servers, server, of_client);
    upstream_keep_tunnel(client, server);
    sniff(client);
    conn_touch(conn);
}

/* ---- Coming and going ---- */

/* One that had waited long may have given up meanwhile. */
static bool is_new(const struct client *client)
{
    return client->conn->tls && broker.now_s <= client->known_s + DISTRUST_SECONDS;
}

/* Browsers open more connections than they turn out to need. */
static void note_spares(struct client *client)
{
    struct client *other;

    LIST_FOREACH (other, &clients, link) {
        if (other == client || !is_new(other) || !target_is(&other->target, &client->target))
            continue;
        other->is_spare |= client->conn->has_heard;
        client->is_spare |= other->conn->has_heard;
    }
}

/* Some clients say with an alert that they reject a certificate, and others just hang up. */
static void report_unused_tls(const struct conn *conn)
{
    const struct client *client = conn->client;
    bool has_hung_up = conn->error != ECONNABORTED && is_new(client) && !client->is_spare;

    if (conn->error == EPROTO && !SSL_get_pending_cipher(conn->tls))
        client_report(client, REASON_BAD_REQUEST, CAUSE_HANDSHAKE);
    else if (conn->error == EPROTO || has_hung_up)
        client_report(client, REASON_CLIENT_DISTRUST, CAUSE_NONE);
}

static void on_gone(struct conn *conn)
{
    struct client *client = conn->client;

    if (is_new(client))
        note_spares(client);
    if (conn->tls && !conn->has_heard)
        report_unused_tls(conn);
    exchanges_leave(conn);
    upstream_forget(client);
    client_forget_rules(client);
    LIST_REMOVE(client, link);
    client_count--;
    free(client->proxy_login);
    free(client);
}

struct client *intake_take(int fd, const struct target *destination)
{
    static const struct client_hooks hooks = {gate_admit, gate_admit_with_body, upstream_on_lost,
                                              gate_takes_trailers, on_switch};
    struct client *client = xcalloc(1, sizeof(*client));

    client_count++;
    client->hooks = &hooks;
    client->since_s = client->known_s = broker.now_s;
    client->streams_max = STREAMS_MAX;
    client->destination = client->target = *destination;
    client->conn = conn_new(fd, &handshake_handler);
    client->conn->client = client;
    client->conn->on_drained = exchanges_resume;
    client->conn->on_gone = on_gone;
    LIST_INSERT_HEAD(&clients, client, link);
    client_refresh(client);
    client->is_to_proxy = client->rules.is_proxy;
    if (client->is_to_proxy)
        http1_client_begin(client->conn);
    else
        sniff(client);
    return client;
}

size_t intake_count(void)
{
    return client_count;
}

/* A connection has a deadline while nothing is under way on it. */
void intake_make_way(void)
{
    const struct client *client;

    LIST_FOREACH (client, &clients, link) {
        struct conn *conn = client->conn;
        unsigned seconds = conn->state == CONN_LINGERING               ? 0
                           : conn->has_served && conn->side_count == 0 ? CROWDED_IDLE_SECONDS
                                                                       : CROWDED_OPENING_SECONDS;

        if (conn->deadline_s && conn->input == INPUT_OPEN && broker.now_s > conn->since_s + seconds)
            conn->deadline_s = broker.now_s - 1;
    }
}

void intake_review(void)
{
    struct client *client;

    LIST_FOREACH (client, &clients, link) {
        client_refresh(client);
        if (conn_is_closed(client->conn))
            continue;
        enum reason reason = client->is_relayed ? judge_relay(client) : REASON_NAME_RULE;

        if (!reason_passes(reason))
            refuse(client, reason, false);
        else if (!client->is_relayed)
            gate_review(client);
    }
}
