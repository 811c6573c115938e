#include "cli/secret_form.h"

#include "base/config.h"
#include "bpf/verdict.h"
#include "policies/difference.h"

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
#define WORD_LEN_MAX 64
#define HOSTS_OF_SECRET_MAX 256

/* Without a port it means 443, and it never goes out in the clear. */
static int settle_hosts(struct secret *secret, struct policy *hosts, struct error *error)
{
    char text[RULE_TEXT_SIZE];
    bool allows = false;

    if (policy_load(hosts, secret->hosts ?: "", error))
        return -EINVAL;
    for (struct rule *rule = hosts->rules; rule && rule < hosts->rules + hosts->count; rule++) {
        if (rule->kind < RULE_ADDRESS || rule->upload || rule->is_proxy ||
            rule->protocols == PROTOCOL_UDP ||
            (!rule->deny && rule->port_min == PORT_HTTP && rule->port_max == PORT_HTTP))
            return fail(error, -EINVAL,
                        "--for '%s': a secret is for named hosts and their requests, over TLS",
                        rule_format(rule, text));
        if (!rule->deny && rule->protocols == PROTOCOL_ALL)
            rule->port_min = rule->port_max = PORT_HTTPS;
        if (!rule->deny)
            rule->protocols = PROTOCOL_TCP;
        rule->allow_private = rule->unchecked = false;
        allows |= !rule->deny;
    }
    policy_seal(hosts);
    if (!allows || hosts->count > HOSTS_OF_SECRET_MAX)
        return fail(error, -EINVAL, "--for takes from 1 to %d entries", HOSTS_OF_SECRET_MAX);
    free(secret->hosts);
    secret->hosts = policy_format(hosts);
    return 0;
}

static bool is_word(const char *text)
{
    return !text || (*text && strlen(text) <= WORD_LEN_MAX &&
                     !text[strspn(text, WORD_CHARACTERS)] && !strstr(text, HANDLE_MARK));
}

static int check_form(const struct secret *secret, struct error *error)
{
    static const char *const barred[] = {"host",         "cookie",     "content-length",
                                         "content-type", "connection", "transfer-encoding",
                                         "upgrade",      "te",         "proxy-authorization"};

    if (!sandbox_name_is_valid(secret->name) || !is_word(secret->name) ||
        !is_word(secret->header) || !is_word(secret->prefix))
        return fail(error, -EINVAL,
                    "a name, --header and --prefix take up to %d letters, digits, '_', '.' and '-'",
                    WORD_LEN_MAX);
    for (size_t i = 0; i < COUNT(barred); i++)
        if (config_says(secret->header, barred[i]))
            return fail(error, -EINVAL, "--header %s: the broker itself writes or removes that one",
                        barred[i]);
    if (secret->handle &&
        (handle_find(secret->handle) != secret->handle || secret->handle[HANDLE_LEN]))
        return fail(error, -EINVAL,
                    "--handle takes what `postern secret add` has printed on another host");
    return 0;
}

int secret_form_settle(struct secret *secret, json_object **difference, struct error *error)
{
    AUTO_POLICY struct policy hosts = {0};
    int err = check_form(secret, error) ?: settle_hosts(secret, &hosts, error);

    if (!err)
        *difference = difference_between(&(struct policy){0}, &hosts);
    return err;
}
