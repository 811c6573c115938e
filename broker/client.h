/* A connection from the sandbox, and where it is going. */
#pragma once

#include "broker/conn.h"
#include "broker/head.h"
#include "broker/lookup.h"
#include "policies/requests.h"

struct exchange;

struct target {
    char name[NAME_LEN_MAX + 1]; /* empty if it goes by its address */
    struct addr addr;            /* zero for a name behind a proxy */
    uint16_t port;
};

/* What the lower parts ask of the higher. */
struct client_hooks {
    void (*on_request)(struct exchange *exchange); /* it answers it, or finds it a server */
    /* The same for one that was held, once its body is whole or has grown too large. */
    void (*on_body)(struct exchange *exchange, bool is_whole);
    /* Its server's side has left before the end of the response. */
    void (*on_lost)(struct exchange *exchange, struct conn *server);
    bool (*takes_trailers)(struct exchange *exchange);
    /* The server has agreed to an upgrade or a CONNECT. Both connections are holding. */
    void (*on_switch)(struct exchange *exchange);
};

struct client {
    LIST_ENTRY(client) link;
    const struct client_hooks *hooks;
    struct conn *conn;
    LIST_HEAD(, conn) servers;
    struct conn *tunnel; /* one of them that a proxy has connected, and that is still unused */

    struct target destination; /* as the kernel admitted it */
    struct target target; /* the same with the name that was shown; or what a proxy is asked for */
    bool has_target;      /* the name is settled */
    bool is_to_proxy;     /* its requests are for a proxy, and each has its own target */
    bool is_proxied;      /* it is inside a proxy's tunnel */
    bool is_tls;          /* the broker has ended its TLS */
    bool has_spoken, shows_sni;
    bool is_relayed; /* its bytes pass unread */
    bool is_h2c;     /* HTTP/2 in the clear */
    bool speaks_http2;
    bool is_spare;     /* one that came with it, for the same host, has trusted the broker */
    uint64_t since_s;  /* when it was accepted */
    char *proxy_login; /* its own Proxy-Authorization, for further tunnels; or NULL */

    /* What its server has turned out to be. */
    bool serves_http1; /* it takes one request at a time */
    bool needs_http1, needs_http2;
    uint32_t streams_max;
    bool has_verified, doubts_address; /* the second, until the next connection is dialled */
    struct lookup *lookup;             /* or NULL */
    uint64_t known_s;                  /* when its address was last known to be allowed */

    /* What the policy and each of the secrets say of `target`. */
    struct host_rules rules;
    struct host_rules proxy_rules; /* of `destination`, if that is a proxy */
    struct ARRAY(struct host_rules) secrets;
    bool is_secrets_host;
    uint32_t proxy_secrets; /* a bit for each secret that is the password of `destination` */
};

void client_set_target(struct client *client, const struct target *target);
/* Gathers the rules anew. It must follow each change of the policy. */
void client_refresh(struct client *client);
void client_forget_rules(struct client *client);
/* Whether it has had its share of time while others wait, and ends after its present requests. */
bool client_must_make_way(const struct client *client);
/* An event about its target. */
struct log_event client_event(const struct client *client, enum reason reason);
void client_report(const struct client *client, enum reason reason, enum cause cause);

/* "api.example.com", "192.0.2.7" or "[2001:db8::7]". */
const char *target_host(const struct target *target, char text[NAME_LEN_MAX + 1]);
/* HOST or HOST:PORT, as a client wrote it. The port stays 0 if there is none. */
bool target_parse(const char *text, size_t len, struct target *target);
/* Whether both name one host. */
bool target_is(const struct target *a, const struct target *b);
/* Whether it shows the first label of the name that it looked up, as after a search list. */
bool client_shows_short_name(const struct client *client);
