#include "broker/gate.h"

#include <sys/param.h>

#include "broker/credentials.h"
#include "broker/lending.h"
#include "broker/reads.h"
#include "broker/request_log.h"
#include "broker/upstream.h"
#include "policies/paths.h"
#include "policies/suggest.h"

#define METHOD_LEN_MAX 32

struct ruling {
    struct verdict verdict;
    const char *why; /* or NULL */
    bool is_of_path; /* `why` is what its path has */
    bool is_read;
    bool asks_to_sign_in;
};

static struct ruling refusal(enum reason reason, const char *why)
{
    return (struct ruling){.verdict.reason = reason, .why = why};
}

/* ---- Its form ---- */

static const char *check_method(const struct client *client, const char *method)
{
    size_t len = strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");

    if (len == 0 || len > METHOD_LEN_MAX || method[len])
        return "its method is no word in capitals";
    if (strcmp(method, "TRACE") == 0 || strcmp(method, "TRACK") == 0)
        return "TRACE would echo its headers";
    if (strcmp(method, "CONNECT") == 0 && !client->is_to_proxy)
        return "CONNECT needs an entry with +proxy";
    return NULL;
}

/* All the places where it names its host must agree. `named` gets that host. */
static const char *read_host(const struct head *head, const char *authority, size_t len,
                             struct target *named)
{
    bool has_host = authority != NULL;
    struct target other;

    if (authority && !target_parse(authority, len, named))
        return "its target names no host";
    ARRAY_EACH (field, &head->fields) {
        if (field->kind != FIELD_HOST)
            continue;
        if (!target_parse(field_value(head, field), field->value_len, has_host ? &other : named))
            return "its Host names no host";
        if (has_host &&
            (!target_is(named, &other) || (other.port && named->port && other.port != named->port)))
            return "it names two hosts";
        has_host = true;
    }
    return NULL;
}

static bool is_about_server(const struct exchange *exchange, const char *target)
{
    return strcmp(target, "*") == 0 && strcmp(exchange_method(exchange), "OPTIONS") == 0;
}

/* Sets the exchange's path. */
static const char *read_target(struct exchange *exchange, const struct client *client,
                               struct target *named)
{
    const struct head *head = &exchange->client.head;
    const char *target = head->text + head->target_at, *authority = NULL;
    const char *scheme = client->is_tls ? "https://" : "http://";

    for (const char *c = target; *c; c++)
        if ((unsigned char)*c <= ' ' || *c == 0x7f || *c == '#')
            return "its target holds a space, a control character or a #";
    if (strcmp(exchange_method(exchange), "CONNECT") == 0)
        return head->has_body ? "CONNECT has a body"
                              : read_host(head, target, strlen(target), named);
    if (strncasecmp(target, scheme, strlen(scheme)) == 0)
        authority = target + strlen(scheme);
    else if (client->is_to_proxy || (target[0] != '/' && !is_about_server(exchange, target)))
        return client->is_to_proxy ? "a proxy takes CONNECT, or a URL with http://"
                                   : "its target is no path";
    exchange->path = authority ? authority + strcspn(authority, "/?") : target;
    return read_host(head, authority, authority ? (size_t)(exchange->path - authority) : 0, named);
}

/* A connection is for one host: the SNI, else that of its first request. A proxy's is for any. */
static const char *check_host(struct exchange *exchange, struct client *client)
{
    struct target named = {.addr = client->target.addr};
    const char *doubt = read_target(exchange, client, &named);

    exchange->shows_port = named.port != 0;
    if (doubt)
        return doubt;
    if (client->is_to_proxy) {
        if (!named.port && !exchange->path)
            return "CONNECT names no port";
        named.port = named.port ?: PORT_HTTP;
        if (!client->has_target || !target_is(&named, &client->target) ||
            named.port != client->target.port) {
            upstream_drop_all(client);
            client_set_target(client, &named);
        }
        return NULL;
    }
    if (named.port && named.port != client->target.port)
        return "its Host names another port";
    if (!client->has_target && (named.name[0] || addr_equal(&named.addr, &client->target.addr))) {
        named.addr = client->target.addr;
        named.port = client->target.port;
        client_set_target(client, &named);
    }
    return !client->has_target || !target_is(&named, &client->target)
               ? "its Host is not the host of its connection"
               : NULL;
}

/* ---- The rules ---- */

struct verdict gate_judge_host(const struct client *client)
{
    const struct target *target = &client->target;

    if (target->name[0])
        return verdict_of_request(client->rules.found, FOUND_ALLOW);
    /* An entry for a name allows only what shows that name. */
    return policy_judge_address(&broker.policy, &target->addr, PROTOCOL_TCP, target->port).verdict;
}

static const char *check_overrides(const struct head *head, const struct client *client,
                                   const char *query)
{
    bool has_method_rule = client->rules.has_method_rule,
         has_path_rule = client->rules.has_path_rule;

    if (client->is_to_proxy) {
        has_method_rule |= client->proxy_rules.has_method_rule;
        has_path_rule |= client->proxy_rules.has_path_rule;
    }
    ARRAY_EACH (rules, &client->secrets) {
        has_method_rule |= rules->has_method_rule;
        has_path_rule |= rules->has_path_rule;
    }
    if (has_method_rule && reads_as_other_method(head, query))
        return "it overrides its own method";
    return has_path_rule && head_find(head, FIELD_PATH_OVERRIDE) ? "it overrides its own path"
                                                                 : NULL;
}

static struct request request_of(const struct exchange *exchange)
{
    const struct head *head = &exchange->client.head;
    size_t len = exchange->path && exchange->path[0] == '/' ? strcspn(exchange->path, "?") : 0;

    return (struct request){.method = exchange_method(exchange),
                            .path = len ? exchange->path : "/",
                            .path_len = MAX(len, 1),
                            .has_body = head_has_content(head),
                            .upgrades = head->upgrades,
                            .has_reading_body = exchange->has_reading_body};
}

static struct ruling judge_by_rules(const struct exchange *exchange, const struct client *client)
{
    struct ruling ruling = {.verdict = gate_judge_host(client)};

    if (client->is_to_proxy && !client->proxy_rules.may_proxy)
        return refusal(REASON_BAD_REQUEST, "no entry allows this proxy; allow HOST:PORT+proxy");
    if (!exchange->path || ruling.verdict.action == ACTION_REFUSE)
        return ruling;
    struct request request = request_of(exchange);
    const char *doubt = NULL;

    ruling.verdict = request_judge(&client->rules, &request, &ruling.why).verdict;
    /* What is called a proxy may be a server that ignores the host, so its own denials hold too. */
    if (client->is_to_proxy && ruling.verdict.action != ACTION_REFUSE) {
        struct verdict own = request_judge(&client->proxy_rules, &request, &doubt).verdict;

        ruling.verdict = own.action == ACTION_REFUSE ? own : ruling.verdict;
        ruling.why = doubt;
    }
    ruling.is_of_path = ruling.why != NULL;
    if (ruling.verdict.action == ACTION_REFUSE || ruling.verdict.in_audit)
        ruling.is_read = request_methods(&request) & METHOD_READ;
    if (ruling.verdict.action == ACTION_REFUSE)
        return ruling;
    doubt = check_overrides(&exchange->client.head, client, strchr(exchange->path, '?'));
    return doubt ? refusal(REASON_BAD_REQUEST, doubt) : ruling;
}

/*
 * `check` is lending_sign() or lending_review(). Many clients send their key only once a 401 has
 * asked for it, so that is the answer to a write that shows no sign of any other.
 */
static struct ruling judge(struct exchange *exchange, const struct client *client,
                           const char *(*check)(struct exchange *, const struct request *))
{
    struct ruling ruling = judge_by_rules(exchange, client);
    struct request request = request_of(exchange);
    const char *doubt = ruling.verdict.action == ACTION_REFUSE ? NULL : check(exchange, &request);

    if (!doubt)
        return ruling;
    ruling = refusal(REASON_FOREIGN_CREDENTIAL, doubt);
    ruling.asks_to_sign_in = doubt == lending_unsigned && head_is_standard(&exchange->client.head);
    return ruling;
}

/* ---- Saying so ---- */

/* As much of it as fits, and never its query. */
static void copy_path(const char *path, char *to, size_t size)
{
    size_t len = strcspn(path, "?");

    text_copy(to, len > 0 ? MIN(len + 1, size) : size, len > 0 ? path : "/");
}

static struct log_event describe(const struct exchange *exchange, const struct client *client,
                                 struct ruling ruling)
{
    struct log_event event = client_event(client, ruling.verdict.reason);
    const char *path = exchange->path;

    if (ruling.verdict.action != ACTION_REFUSE)
        event.verdict = reason_passes(ruling.verdict.reason) ? EVENT_USE : EVENT_AUDIT;
    if (!path && ruling.verdict.reason != REASON_BAD_REQUEST) /* CONNECT: as if it were direct */
        return event;
    text_copy(event.method, sizeof(event.method), exchange_method(exchange));
    if (path)
        copy_path(path, event.path, sizeof(event.path));
    event.is_read = ruling.is_read;
    return event;
}

static void begin_record(struct exchange *exchange, const struct target *target)
{
    struct log_request *record = exchange->record =
        request_log_begin(exchange->screen ? exchange->screen->loan : 0);

    if (!record)
        return;
    record->port = target->port;
    record->addr = target->addr;
    memcpy(record->name, target->name, sizeof(record->name));
    text_copy(record->method, sizeof(record->method), exchange_method(exchange));
    if (exchange->path)
        copy_path(exchange->path, record->path, sizeof(record->path));
}

static void refuse(struct exchange *exchange, const struct log_event *event, struct ruling ruling)
{
    char text[RULE_TEXT_SIZE];
    struct entry entry;
    bool has_fix = suggest_for_refusal(&broker.policy, event, &entry);
    const char *cause = event->reason == REASON_DENIED ? "a ! entry denies it" : ruling.why;
    AUTO_FREE char *answer =
        xasprintf("postern: %s%s%s\n%s%s%s", reason_name(event->reason),
                  ruling.is_of_path ? ": its path has "
                  : cause           ? ": "
                                    : "",
                  cause ?: "", has_fix ? "Ask the operator to allow: " : "",
                  has_fix ? rule_format(&entry.rule, text) : "", has_fix ? "\n" : "");

    exchange_answer(exchange, ruling.asks_to_sign_in ? 401 : 403, answer);
}

static void decide(struct exchange *exchange, const char *doubt)
{
    struct client *client = exchange->client.conn->client;
    struct ruling ruling =
        doubt ? refusal(REASON_BAD_REQUEST, doubt) : judge(exchange, client, lending_sign);

    if (ruling.verdict.action == ACTION_REFUSE || ruling.verdict.in_audit) {
        struct log_event event = describe(exchange, client, ruling);

        /* git-lfs begins each push so, and then signs in. */
        if (!ruling.asks_to_sign_in || !strstr(event.path, GIT_LFS))
            broker_report(&event);
        if (ruling.verdict.action == ACTION_REFUSE) {
            refuse(exchange, &event, ruling);
            return;
        }
    }
    ARRAY_EACH (field, &exchange->client.head.fields)
        field->is_withheld |= field->kind == FIELD_PROXY_LOGIN && !client->is_to_proxy;
    begin_record(exchange, &client->target);
    upstream_send(exchange);
}

void gate_admit(struct exchange *exchange)
{
    struct client *client = exchange->client.conn->client;
    const struct head *head = &exchange->client.head;
    const char *doubt =
        check_host(exchange, client) ?: check_method(client, exchange_method(exchange));
    struct request request = request_of(exchange);
    enum read_kind kind = doubt ? READ_NONE : read_kind_of(&request);

    exchange->has_reading_body = reads_only(kind, head, NULL, 0);
    if (kind && reads_need_body(kind, head, strchr(exchange->path, '?')))
        exchange_hold(exchange);
    else
        decide(exchange, doubt);
}

void gate_admit_with_body(struct exchange *exchange, bool is_whole)
{
    struct request request = request_of(exchange);
    size_t len = exchange->body.len;
    const void *body = is_whole && len > 0 ? queue_bytes(&exchange->body) : NULL;

    exchange->has_reading_body =
        reads_only(read_kind_of(&request), &exchange->client.head, body, len);
    decide(exchange, NULL);
}

/* Some servers add trailers to the headers. */
bool gate_takes_trailers(struct exchange *exchange)
{
    const struct head *trailers = &exchange->client.trailers;
    const struct client *client = exchange->client.conn->client;
    bool is_foreign = client->is_secrets_host && credentials_has_field(trailers);

    if (!is_foreign && !check_overrides(trailers, client, NULL))
        return true;
    struct log_event event =
        describe(exchange, client,
                 refusal(is_foreign ? REASON_FOREIGN_CREDENTIAL : REASON_BAD_REQUEST, NULL));

    broker_report(&event);
    return false;
}

void gate_review(struct client *client)
{
    for (struct side *side = LIST_FIRST(&client->conn->sides), *next; side; side = next) {
        struct exchange *exchange = side->exchange;

        next = LIST_NEXT(side, of_conn);
        if (!side->has_head || exchange->is_answered || exchange->is_held)
            continue;
        struct ruling ruling = judge(exchange, client, lending_review);

        if (ruling.verdict.action != ACTION_REFUSE)
            continue;
        struct log_event event = describe(exchange, client, ruling);

        event.aborted = true;
        broker_report(&event);
        exchange_cancel(exchange);
    }
}
