/*
 * A broker with one client, and no network, kernel or daemon. This replaces broker/broker.c,
 * broker/kernel.c, broker/lookup.c and broker/authority.c at link time.
 */
#pragma once

#include <signal.h>

#include "broker/authority.h"
#include "broker/gate.h"
#include "broker/intake.h"
#include "broker/kernel.h"
#include "broker/loop.h"
#include "tests/unit/broker/servers.h"

#define POLICY                                                                                     \
    "http://api.test/v1 !http://api.test/v1/admin http://docs.test/+read proxy.test:3128+proxy "   \
    "http://api.test/v1+get+put+post"
#define PLACEHOLDER "place-1"
#define SECRET "made-up-value-0123456789"

/* The bits of a mode. */
enum {
    MODE_TLS = 1,   /* the gate takes it for a client of TLS, so that it lends the secret */
    MODE_HTTP2 = 2, /* servers speak HTTP/2, whatever the client does */
    MODE_PROXY = 4, /* it has connected to the proxy */
};

struct broker broker;

static struct {
    unsigned mode;
    int fd;                      /* the client's end; -1 once the broker has ended its direction */
    struct bytes got;            /* by the client */
    struct ARRAY(char *) passed; /* the heads that the gate let by, as seen_format() gives them */
    char *judged;                /* a line for each request that it saw */
    char *reported;              /* a word for each event */
    int connect_error;           /* a negative errno for each attempt, or 0 */
    size_t attempts;
    struct client *client; /* while its connection is open */
} harness;

bool broker_tell(struct broker_message *message UNUSED, const int *fds UNUSED, size_t count UNUSED)
{
    return false;
}

void broker_report(const struct log_event *event)
{
    text_append(&harness.reported, harness.reported ? " " : "");
    text_append(&harness.reported, reason_name(event->reason));
    text_append(&harness.reported, event->cause ? ":" : "");
    text_append(&harness.reported, cause_name(event->cause) ?: "");
}

bool kernel_take_note(const struct endpoint *peer UNUSED, struct broker_note *note UNUSED)
{
    abort(); /* nothing listens */
}

int kernel_connect(const struct endpoint *to UNUSED, const struct purpose *purpose UNUSED)
{
    harness.attempts++;
    return harness.connect_error ?: servers_add();
}

bool lookup_begin(struct lookup *lookup UNUSED)
{
    return false;
}

void lookup_end(struct lookup *lookup UNUSED)
{
}

/* It has no certificate, so a handshake fails. */
SSL *authority_accept(const struct target *target UNUSED)
{
    static SSL_CTX *context;

    context = context ?: must(SSL_CTX_new(TLS_server_method()));
    SSL *tls = must(SSL_new(context));

    SSL_set_accept_state(tls);
    return tls;
}

static inline char *describe_passed(const struct exchange *exchange, const struct client *client)
{
    const struct head *head = &exchange->client.head;
    struct seen *seen = xcalloc(1, sizeof(*seen));

    seen->method = xstrdup(exchange_method(exchange));
    seen->host =
        xasprintf(exchange->shows_port ? "%s:%u" : "%s", client->target.name, client->target.port);
    seen->path = xasprintf("%s%s", exchange_root(exchange), exchange->path);
    ARRAY_EACH (field, &head->fields)
        if (field_is_sent(field))
            seen_add_field(seen, field_name(head, field), field_text(head, field));
    char *text = seen_format(seen);

    seen_free(seen);
    return text;
}

/* A connection to a server starts only after this, and so goes without TLS. */
static inline void judge_and_note(struct exchange *exchange, bool has_body, bool is_whole)
{
    struct client *client = exchange->client.conn->client;
    const struct head *head = &exchange->client.head;

    client->is_h2c = (harness.mode & MODE_HTTP2) && !client->is_to_proxy && !head->upgrades;
    client->is_tls = (harness.mode & MODE_TLS) && !(harness.mode & MODE_PROXY);
    if (has_body)
        gate_admit_with_body(exchange, is_whole);
    else
        gate_admit(exchange);
    client->is_tls = false;
    if (exchange->is_held)
        return;
    AUTO_FREE char *line = xasprintf("%s %s %s\n", exchange->is_answered ? "refused" : "passed",
                                     exchange_method(exchange), head->text + head->target_at);

    text_append(&harness.judged, line);
    if (!exchange->is_answered && exchange->path)
        ARRAY_ADD(&harness.passed, describe_passed(exchange, client));
}

static inline void admit_and_note(struct exchange *exchange)
{
    judge_and_note(exchange, false, false);
}

static inline void admit_with_body_and_note(struct exchange *exchange, bool is_whole)
{
    judge_and_note(exchange, true, is_whole);
}

/* As the broker's own loop, until nothing more happens. */
static inline void harness_run(void)
{
    for (int quiet = 0; quiet < 2;) {
        event_base_loop(broker.loop, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        loop_work();
        bool is_busy = event_base_get_max_events(broker.loop, EVENT_BASE_COUNT_ACTIVE, true) > 0;

        is_busy |= servers_serve();
        is_busy |= bytes_receive(&harness.got, &harness.fd);
        quiet = is_busy ? 0 : quiet + 1;
    }
}

static inline void harness_set_policy(const char *text)
{
    policy_free(&broker.policy);
    if (policy_load(&broker.policy, text, &(struct error){""}))
        abort();
    intake_review();
}

static inline void harness_start_once(void)
{
    struct lent_secret secret = {.placeholder = PLACEHOLDER, .value = SECRET};

    if (broker.loop)
        return;
    signal(SIGPIPE, SIG_IGN);
    broker.loop = must(event_base_new());
    if (policy_load(&secret.hosts, "http://api.test/v1/keyed", &(struct error){""}))
        abort();
    ARRAY_ADD(&broker.secrets, secret);
    harness_set_policy(POLICY);
}

static inline void harness_connect(unsigned mode)
{
    static struct client_hooks hooks;
    struct target to = {.addr = addr_from_v4(BE32(0xc0000201)), .port = PORT_HTTP};
    int ends[2];

    harness_start_once();
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
        abort();
    if (mode & MODE_PROXY)
        to = (struct target){"proxy.test", to.addr, 3128};
    harness.mode = mode;
    harness.fd = ends[0];
    struct client *client = harness.client = intake_take(ends[1], &to);

    hooks = *client->hooks;
    hooks.on_request = admit_and_note;
    hooks.on_body = admit_with_body_and_note;
    client->hooks = &hooks;
}

/* The broker reads at most `piece` bytes at a time. */
static inline void harness_send(const void *data, size_t len, size_t piece)
{
    for (size_t at = 0; at < len && harness.fd >= 0;) {
        ssize_t sent =
            send(harness.fd, (const char *)data + at, len - at < piece ? len - at : piece, 0);

        harness_run();
        if (sent <= 0)
            return;
        at += (size_t)sent;
    }
}

/* Closes both far ends and lets every deadline pass, after which no connection may be left. */
static inline void harness_end(void)
{
    close_at(&harness.fd);
    harness_run();
    harness.connect_error = -ECONNREFUSED;
    ARRAY_EACH (server, &servers.all)
        close_at(&(*server)->fd);
    harness_run();
    for (int i = 0; i < 3; i++) {
        broker.now_s += IDLE_SECONDS + 1;
        loop_tick();
    }
    assert(conns_expire() == 0);
    servers_free();
    bytes_free(&harness.got);
    ARRAY_EACH (head, &harness.passed)
        free(*head);
    free(harness.passed.at);
    free(harness.judged);
    free(harness.reported);
    memset(&harness, 0, sizeof(harness));
    harness.fd = -1;
}
