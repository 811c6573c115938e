#include "broker/client.h"

#include <ctype.h>

#define SHARE_SECONDS 10

void client_forget_rules(struct client *client)
{
    host_rules_free(&client->rules);
    host_rules_free(&client->proxy_rules);
    ARRAY_EACH (rules, &client->secrets)
        host_rules_free(rules);
    free(TAKE(client->secrets.at));
    client->secrets.count = 0;
}

bool client_shows_short_name(const struct client *client)
{
    const char *shown = client->target.name;

    return shown[0] && !strchr(shown, '.') && text_starts_with(client->destination.name, shown) &&
           client->destination.name[strlen(shown)] == '.';
}

/* Or an entry for `git` would lead past the rules for git.example.com. */
static const char *name_that_rules(const struct client *client, const char *shown)
{
    if (!client_shows_short_name(client))
        return shown;
    uint16_t port = client->target.port;
    uint32_t own = policy_match_name(&broker.policy, shown, PROTOCOL_TCP, port).found;
    uint32_t full =
        policy_match_name(&broker.policy, client->destination.name, PROTOCOL_TCP, port).found;

    return (own & (FOUND_ALLOW | FOUND_ANY | FOUND_AUDIT)) && !(own & FOUND_DENY) &&
                   needs_broker(full)
               ? client->destination.name
               : shown;
}

static struct host_rules rules_of_destination(const struct policy *policy,
                                              const struct client *client)
{
    const struct target *to = &client->destination;

    return host_rules_gather(policy, to->name[0] ? to->name : NULL, &to->addr, to->port);
}

/* One that goes by its address is still under the rules of the name that led there. */
void client_refresh(struct client *client)
{
    const struct target *target = &client->target;
    bool is_behind_proxy = client->has_target && (client->is_to_proxy || client->is_proxied);
    const char *name = target->name[0]                                   ? target->name
                       : client->destination.name[0] && !is_behind_proxy ? client->destination.name
                                                                         : NULL;
    const struct addr *addr = is_behind_proxy && name ? NULL : &target->addr;
    const char *ruling = is_behind_proxy ? name : name_that_rules(client, name);

    client_forget_rules(client);
    client->rules = host_rules_gather(&broker.policy, ruling, addr, target->port);
    if (is_behind_proxy)
        client->proxy_rules = rules_of_destination(&broker.policy, client);
    client->is_secrets_host = client->rules.has_secret;
    client->proxy_secrets = 0;
    ARRAY_EACH (secret, &broker.secrets) {
        /* A server proves only what the client has asked for: the name, or else the address. */
        struct host_rules rules = host_rules_gather(&secret->hosts, target->name[0] ? name : NULL,
                                                    target->name[0] ? NULL : addr, target->port);
        AUTO(host_rules_free) struct host_rules of_proxy = {0};

        if (is_behind_proxy)
            of_proxy = rules_of_destination(&secret->hosts, client);
        client->proxy_secrets |= (uint32_t)of_proxy.is_proxy << client->secrets.count;
        /* A proxy's password is for no server. */
        if (rules.is_proxy)
            host_rules_free(&rules);
        client->is_secrets_host |= (rules.found & FOUND_ALLOW) != 0;
        ARRAY_ADD(&client->secrets, rules);
    }
}

void client_set_target(struct client *client, const struct target *target)
{
    client->target = *target;
    client->has_target = true;
    client_refresh(client);
}

bool client_must_make_way(const struct client *client)
{
    return broker.is_crowded && broker.now_s > client->since_s + SHARE_SECONDS;
}

struct log_event client_event(const struct client *client, enum reason reason)
{
    const struct target *target = &client->target;
    bool is_failure = reason == REASON_SERVER_FAILED || reason == REASON_CLIENT_DISTRUST;
    struct log_event event = {.verdict = is_failure ? EVENT_FAIL : EVENT_DENY,
                              .reason = reason,
                              .protocol = PROTOCOL_TCP,
                              .has_addr = !addr_equal(&target->addr, &(struct addr){.words = {0}}),
                              .port = target->port,
                              .addr = target->addr};

    memcpy(event.name, target->name, sizeof(event.name));
    return event;
}

void client_report(const struct client *client, enum reason reason, enum cause cause)
{
    struct log_event event = client_event(client, reason);

    event.cause = cause;
    broker_report(&event);
}

const char *target_host(const struct target *target, char text[NAME_LEN_MAX + 1])
{
    char address[ADDR_TEXT_SIZE];

    if (target->name[0])
        return target->name;
    snprintf(text, NAME_LEN_MAX + 1, addr_is_v4(&target->addr) ? "%s" : "[%s]",
             addr_format(&target->addr, address));
    return text;
}

bool target_parse(const char *text, size_t len, struct target *target)
{
    char host[NAME_LEN_MAX + sizeof(".:65535")];
    uint64_t port = 0;

    if (len >= sizeof(host))
        return false;
    for (size_t i = 0; i < len; i++)
        host[i] = (char)tolower((unsigned char)text[i]);
    host[len] = '\0';
    char *closing = host[0] == '[' ? strchr(host, ']') : NULL,
         *colon = strchr(closing ?: host, ':');

    if (colon && (parse_number(colon + 1, UINT16_MAX, &port) || port == 0))
        return false;
    len = colon ? (size_t)(colon - host) : len;
    host[len] = '\0';
    *target = (struct target){.port = (uint16_t)port};
    if (closing) {
        *closing = '\0';
        return closing == host + len - 1 && strchr(host, ':') &&
               addr_parse(host + 1, &target->addr) == 0;
    }
    if (len > 0 && host[len - 1] == '.')
        host[len - 1] = '\0';
    const char *last = strrchr(host, '.') ? strrchr(host, '.') + 1 : host;

    /* A proxy would read 0x7f.1 or 2130706433 as an address. */
    if (!last[strspn(last, "0123456789")] || text_starts_with(last, "0x"))
        return addr_parse(host, &target->addr) == 0;
    return text_copy(target->name, sizeof(target->name), host) && name_is_plain(host);
}

bool target_is(const struct target *a, const struct target *b)
{
    return strcmp(a->name, b->name) == 0 && (a->name[0] || addr_equal(&a->addr, &b->addr));
}
