#include "broker/orders.h"

#include "base/json.h"
#include "broker/authority.h"
#include "broker/intake.h"
#include "protocol/secrets.h"

static uint64_t next_deadline_ns = UINT64_MAX;
static struct event *timer;

static void on_deadline(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    orders_expire(boot_ns());
}

/* Takes over `policy`. */
static void put_in_force(struct policy *policy, uint64_t now_ns)
{
    struct policy next = {0};

    next_deadline_ns = UINT64_MAX;
    for (size_t i = 0; i < policy->count; i++) {
        uint64_t deadline = policy->rules[i].deadline_ns;

        if (!deadline || deadline > now_ns)
            policy_add(&next, &policy->rules[i]);
        if (deadline > now_ns && deadline < next_deadline_ns)
            next_deadline_ns = deadline;
    }
    policy_seal(&next);
    policy_free(policy);
    policy_free(&broker.policy);
    broker.policy = next;
    intake_review();
    timer = timer ?: must(evtimer_new(broker.loop, on_deadline, NULL));
    if (next_deadline_ns != UINT64_MAX) {
        uint64_t left_us = (next_deadline_ns - now_ns) / 1000 + 1;

        event_add(timer, &(struct timeval){(time_t)(left_us / 1000000), (long)(left_us % 1000000)});
    }
}

void orders_expire(uint64_t now_ns)
{
    if (now_ns >= next_deadline_ns)
        put_in_force(&broker.policy, now_ns);
}

static char *copy_of(json_object *object, const char *key)
{
    return json_get_text(object, key) ? xstrdup(json_get_text(object, key)) : NULL;
}

static int take_secrets(json_object *list, struct error *error)
{
    ARRAY_EACH (secret, &broker.secrets) {
        free(secret->placeholder);
        free(secret->value);
        free(secret->header);
        free(secret->user);
        policy_free(&secret->hosts);
    }
    broker.secrets.count = 0;
    for (size_t i = 0; i < json_count(list); i++) {
        json_object *item = json_at(list, i);
        struct lent_secret secret = {0};

        if (i == LOANS_MAX || !json_get_text(item, "placeholder") ||
            policy_load(&secret.hosts, json_get_text(item, "for") ?: "", error))
            return fail(error, -EBADMSG, "a secret cannot be read");
        secret.placeholder = copy_of(item, "placeholder");
        secret.value = *(json_get_text(item, "value") ?: "") ? copy_of(item, "value") : NULL;
        secret.header = copy_of(item, "header");
        secret.user = copy_of(item, "user");
        ARRAY_ADD(&broker.secrets, secret);
    }
    return 0;
}

static int add_timed(json_object *list, struct policy *policy, struct error *error)
{
    for (size_t i = 0; i < json_count(list); i++) {
        AUTO_POLICY struct policy one = {0};

        if (policy_load(&one, json_get_text(json_at(list, i), "entry") ?: "", error) ||
            one.count != 1)
            return fail(error, -EBADMSG, "a timed entry cannot be read");
        one.rules[0].deadline_ns = json_get_id(json_at(list, i), "deadline_ns") ?: 1;
        policy_add(policy, &one.rules[0]);
    }
    return 0;
}

int orders_take(const char *json, size_t len, struct error *error)
{
    AUTO_JSON json_object *orders = json_parse(json, len);
    AUTO_POLICY struct policy policy = {0};
    const char *ca = json_get_text(orders, "ca"), *key = json_get_text(orders, "ca_key");

    if (!ca || !key || !json_get_text(orders, "policy") || !authority_load(ca, key))
        return fail(error, -EBADMSG, "its orders or its authority cannot be read");
    int err = policy_load(&policy, json_get_text(orders, "policy"), error)
                  ?: add_timed(json_get(orders, "timed", json_type_array), &policy, error)
                  ?: take_secrets(json_get(orders, "secrets", json_type_array), error);

    if (err)
        return err;
    broker.events_per_second = (uint32_t)json_get_int(orders, "events_per_second", 0);
    put_in_force(&policy, boot_ns());
    return 0;
}
