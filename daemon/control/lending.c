#include "daemon/control/lending.h"

#include <inttypes.h>

#include "daemon/children/broker.h"
#include "daemon/jobs.h"
#include "daemon/report/events.h"
#include "daemon/sandbox/admission.h"
#include "daemon/sandbox/compose.h"
#include "daemon/sandbox/kept.h"
#include "daemon/sandbox/rules.h"
#include "protocol/secrets.h"

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
#define WORD_LEN_MAX 64
#define HOSTS_OF_SECRET_MAX 256

/* ---- What a secret may be ---- */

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
    if (!secret->value == !secret->file)
        return fail(error, -EINVAL, "a secret has a value or a file");
    return 0;
}

static int settle_handle(struct secret *secret, struct error *error)
{
    AUTO(secrets_free) struct secrets all = {0};
    size_t others = 0;
    int err = secrets_read_all(&all, error);

    ARRAY_EACH (other, &all) {
        bool is_same = strcmp(other->name, secret->name) == 0;

        if (secret->handle && is_same != (strcmp(other->handle, secret->handle) == 0))
            return fail(error, -EEXIST,
                        is_same ? "%s has another handle; remove it first"
                                : "that is the handle of %s",
                        other->name);
        if (is_same)
            spec_set(&secret->handle, other->handle);
        others += !is_same;
    }
    if (!secret->handle)
        secret->handle =
            xasprintf(HANDLE_MARK "%016" PRIx64 "%016" PRIx64, random_u64(), random_u64());
    return err
               ?: others >= SECRETS_MAX
                  ? fail(error, -ENOSPC, "there are %d secrets already", SECRETS_MAX)
                  : 0;
}

/* ---- Reaching sandboxes ---- */

static struct loan *loan_of(const struct spec *spec, const struct secret *secret)
{
    ARRAY_EACH (loan, &spec->loans)
        if (strcmp(loan->name, secret->name) == 0 &&
            (!secret->handle || secret_is_lent(secret, loan, spec)))
            return loan;
    return NULL;
}

static int put_in_force(struct client *client, struct sandbox *sandbox, struct spec *next,
                        struct error *error)
{
    AUTO(change_free) struct change change = {0};
    int err = rules_change(sandbox, next, &change, error);

    if (err)
        return err;
    changes_record(client, sandbox, "lend", &change.entries);
    (void)kept_store(&sandbox->spec, &(struct error){""}); /* it is tried again by itself */
    resolver_set_policy(sandbox, NULL, NULL);
    return 0;
}

static int reach(struct client *client, struct sandbox *sandbox, const struct secret *secret,
                 struct error *error)
{
    AUTO_SPEC struct spec next = {0};
    int err = 0;

    if (secret->hosts && strcmp(loan_of(&sandbox->spec, secret)->hosts, secret->hosts) != 0) {
        spec_copy(&next, &sandbox->spec, SPEC_STATE);
        spec_set(&loan_of(&next, secret)->hosts, secret->hosts);
        if (!(err = put_in_force(client, sandbox, &next, error)))
            return 0;
    }
    broker_update(sandbox);
    return err;
}

/* One that has been removed has only its name. */
static int reach_all(struct client *client, const struct secret *secret)
{
    struct sandbox *sandbox;
    struct error error;
    int64_t count = 0;

    TAILQ_FOREACH (sandbox, &sandboxes, link) {
        if (sandbox->damage || !loan_of(&sandbox->spec, secret))
            continue;
        if (reach(client, sandbox, secret, &error))
            client_warn(client, "%s cannot use it until it restarts: %s", sandbox->spec.name,
                        error.text);
        else
            count++;
    }
    json_set_int(client->reply, "sandboxes", count);
    resolver_sync(client_reply, client);
    return REPLIES_LATER;
}

int lending_add_secret(struct client *client, struct spec *asked UNUSED, struct error *error)
{
    AUTO(secret_free) struct secret secret = {0};
    AUTO_POLICY struct policy hosts = {0};
    AUTO_FREE char *value = NULL;

    secret_from_json(json_get(client->request, "secret", json_type_object), &secret);
    int err = check_form(&secret, error) ?: settle_hosts(&secret, &hosts, error) ?: secret_value(&secret, &value, error) ?: settle_handle(&secret, error) ?: secret_write(&secret, error);

    if (err)
        return err;
    AUTO(difference_free) struct difference entries = difference_between(NULL, &hosts);

    changes_record_secret(client, secret.name, "add-secret", &entries);
    json_set_text(client->reply, "handle", secret.handle);
    return reach_all(client, &secret);
}

int lending_remove_secret(struct client *client, struct spec *asked UNUSED, struct error *error)
{
    AUTO(secret_free) struct secret stored = {0};
    const char *name = json_get_text(json_get(client->request, "secret", json_type_object), "name");
    int err = secret_read(name, &stored, error);

    if (err == -ENOENT || (err = secret_remove(name, error)))
        return err;
    changes_record_secret(client, name, "remove-secret", NULL);
    return reach_all(client, &(struct secret){.name = (char *)name});
}

int lending_list_secrets(struct client *client, struct spec *asked UNUSED, struct error *error)
{
    AUTO(secrets_free) struct secrets all = {0};
    json_object *list = json_set(client->reply, "secrets", json_new_array());
    int err = secrets_read_all(&all, error);

    ARRAY_EACH (secret, &all) {
        json_object *item = json_push(list, json_new());
        const struct sandbox *sandbox;
        int64_t count = 0;

        json_set_text(item, "name", secret->name);
        json_object *hosts = json_set(item, "for", json_new_array());

        for (char *rest = secret->hosts; rest && *rest;)
            json_push_text(hosts, strsep(&rest, "\n"));
        json_set_text(item, "header", secret->header);
        json_set_text(item, "file", secret->file);
        TAILQ_FOREACH (sandbox, &sandboxes, link)
            count += loan_of(&sandbox->spec, secret) != NULL;
        json_set_int(item, "sandboxes", count);
    }
    return err;
}

int lending_lend(struct client *client, struct spec *asked, struct error *error)
{
    struct sandbox *sandbox = sandbox_by_id(asked->cgroup_id);
    AUTO_SPEC struct spec next = {0};
    bool has_more = false;

    if (!sandbox || sandbox->damage)
        return fail(error, -ENXIO, "the container is not confined, or is damaged");
    spec_copy(&next, &sandbox->spec, SPEC_STATE);
    ARRAY_EACH (loan, &asked->loans)
        has_more |= loans_add(&next.loans, loan);
    if (next.loans.count > LOANS_MAX)
        return fail(error, -E2BIG, "a sandbox can be lent %d secrets", LOANS_MAX);
    int err = has_more ? put_in_force(client, sandbox, &next, error) : 0;

    if (err)
        return err;
    resolver_sync(client_reply, client);
    return REPLIES_LATER;
}

/* 1 if it wants one. */
static int plan_for_broker(void *spec, struct error *error)
{
    AUTO(ruleset_free) struct ruleset planned = {0};

    return compose_ruleset(spec, &planned, error) ?: planned.policy.wants_broker;
}

/* A container is refused here already, since Podman may not show why a hook failed. */
int lending_plan(struct client *client, struct spec *asked, struct error *error)
{
    struct error note;
    int err = asked->kind ? admission_settle(asked, &note, error) : -EINVAL;

    json_set_flag(client->reply, "wants_broker",
                  !err && job_await(plan_for_broker, asked, error) > 0);
    return asked->kind && asked->kind->is_container ? err : 0;
}
