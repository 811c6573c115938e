#include "broker/lending.h"

#include "broker/credentials.h"
#include "broker/reads.h"

#define NO_VALUE "the secret has been removed, has a new handle, or has no value; ask the operator"

const char lending_unsigned[] =
    "without a placeholder, a request to a secret's host may only read, "
    "unless a request rule names its path and its method";

/* A secret goes only over TLS, whose other end the broker verifies before it sends anything. */
static uint32_t secrets_for(const struct client *client, const struct request *request)
{
    const char *doubt = NULL;
    uint32_t secrets = 0;

    for (size_t i = 0; i < client->secrets.count && client->is_tls; i++)
        if ((client->secrets.at[i].found & FOUND_ALLOW) &&
            reason_passes(request_judge(&client->secrets.at[i], request, &doubt).verdict.reason))
            secrets |= 1U << i;
    return secrets;
}

static bool is_named(const struct client *client, const struct request *request)
{
    struct request named = *request;
    const char *doubt = NULL;

    named.must_be_named = true;
    return reason_passes(request_judge(&client->rules, &named, &doubt).verdict.reason);
}

/* The daemon lists a sandbox's secrets in one order, and only ever adds to them. */
static uint8_t loan_of(const struct lent_secret *secret)
{
    return secret ? (uint8_t)(secret - broker.secrets.at + 1) : 0;
}

/* Fills in all of the screen that is about the secret's host. */
static const char *sign_for_host(const struct exchange *exchange, const struct request *request,
                                 struct head *head, struct screen *screen)
{
    const struct client *client = exchange->client.conn->client;
    const char *query = strchr(exchange->path, '?');
    bool only_reads =
        (request_methods(request) & METHOD_READ) && !reads_as_other_method(head, query);
    enum handout_source source =
        handouts_expect(&client->target, request->method, exchange->path, head);
    uint32_t secrets = secrets_for(client, request);
    struct signing signing = signing_start(secrets, &screen->scrub);
    bool is_signed = false;

    signing.takes_any_cookie = only_reads && source == HANDS_OUT_NOTHING;
    const char *doubt = credentials_swap(&signing, head, query, &is_signed);

    if (doubt)
        return secrets && !signing.usable ? NO_VALUE : doubt;
    /* No list of credential headers is complete, so what is not signed may be anybody's. */
    if (!is_signed && !only_reads && !is_named(client, request))
        return lending_unsigned;
    screen->path = client->is_tls && handouts_can_believe_challenge(head) ? exchange->path : NULL;
    if (!signing.signer)
        return NULL;
    screen->signer = xstrdup(signing.signer->placeholder);
    screen->loan = loan_of(signing.signer);
    screen->is_bare = !request->has_body && !query && !signing.has_doubtful_cookie;
    screen->source = source;
    if (source == HANDS_OUT_TOKEN)
        signing_watch_base64(&screen->scrub, signing.signer);
    return NULL;
}

static const char *sign(const struct exchange *exchange, const struct request *request,
                        struct head *head, struct screen *screen)
{
    const struct client *client = exchange->client.conn->client;
    struct signing for_proxy = signing_start(client->proxy_secrets, &screen->scrub);
    const char *doubt = client->is_to_proxy && client->proxy_secrets
                            ? credentials_swap_login(&for_proxy, head)
                            : NULL;

    screen->loan = loan_of(for_proxy.signer);
    if (!doubt && client->is_secrets_host && exchange->path)
        doubt = sign_for_host(exchange, request, head, screen);
    if (!doubt && screen->scrub.forms.count > 0)
        screen_prepare_request(screen, request->method, head);
    return doubt;
}

static bool concerns_secrets(const struct client *client)
{
    return client->is_secrets_host || (client->is_to_proxy && client->proxy_secrets);
}

const char *lending_sign(struct exchange *exchange, const struct request *request)
{
    return concerns_secrets(exchange->client.conn->client)
               ? sign(exchange, request, &exchange->client.head, exchange_screen(exchange))
               : NULL;
}

const char *lending_review(struct exchange *exchange, const struct request *request)
{
    if (!concerns_secrets(exchange->client.conn->client))
        return NULL;
    AUTO(head_clear) struct head copy = head_copy(&exchange->client.head);
    struct screen *unused = xcalloc(1, sizeof(*unused));
    const char *doubt = sign(exchange, request, &copy, unused);

    screen_free(unused);
    return doubt;
}
