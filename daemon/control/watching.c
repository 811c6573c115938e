#include "daemon/control/watching.h"

#include "daemon/report/describe.h"
#include "daemon/sandbox/meters.h"
#include "loader/maps.h"

static void add_sent(uint64_t *sent, uint64_t id, uint64_t bytes)
{
    const struct sandbox *sandbox = id ? sandbox_by_id(id) : NULL;

    if (sandbox)
        sent[sandbox->slot] += bytes;
}

/* One pass over all the rows takes a few system calls, where asking for each would take many. */
static void add_row(const void *key, const void *value, void *sent)
{
    add_sent(sent, ((const struct row_key *)key)->sandbox,
             ((const struct row *)value)->amounts.sent);
}

static void add_running_count(const void *key UNUSED, const void *value, void *sent)
{
    const struct running_count *running = value;

    add_sent(sent, running->sandbox, running->sent);
}

static bool is_asked_for(const struct sandbox *sandbox, const struct spec *asked)
{
    AUTO_JSON json_object *own = asked->labels.count > 0 ? json_new() : NULL;

    if (own)
        labels_put(own, "labels", &sandbox->spec.labels, false);
    return !sandbox_is_hidden(sandbox) &&
           (!asked->name || strcmp(asked->name, sandbox->spec.name) == 0) &&
           labels_match(&asked->labels, json_get(own, "labels", json_type_object));
}

/* The one that is nearest to being used up. */
static void put_limit(const struct sandbox *sandbox, json_object *to)
{
    const struct limits *limits = &sandbox->rules.ruleset->compiled->limits;
    AUTO_JSON json_object *used = limits->at[0].id ? meters_describe(sandbox) : NULL;
    double most = -1;

    for (size_t i = 0; i < json_count(used); i++) {
        double share = json_object_get_double(json_at(used, i)) / (double)limits->at[i].bytes;

        if (share <= most)
            continue;
        most = share;
        json_set(to, "used", json_object_get(json_at(used, i)));
        json_set_int(to, "limit", (int64_t)limits->at[i].bytes);
        json_set_int(to, "period", limits->at[i].period_s);
    }
}

static json_object *describe(const struct sandbox *sandbox, uint64_t sent_in_rows)
{
    uint64_t rest = kernel_tally(&postern.kernel, sandbox->config.id).counts.traffic.sent;
    AUTO(texts_free) struct texts weaknesses = sandbox_weaknesses(sandbox);
    json_object *item = json_new();

    json_set_text(item, "name", sandbox->spec.name);
    json_set_id(item, "id", sandbox->config.id);
    json_set_text(item, "mode", describe_mode(sandbox));
    json_set_id(item, "ruleset", sandbox->rules.ruleset->serial);
    json_set_int(item, "sent", (int64_t)(sent_in_rows + rest));
    json_set_text(item, "note", sandbox->damage ? "damaged" : weaknesses.count ? "weak" : NULL);
    if (sandbox->spec.kind && sandbox->spec.kind->is_container)
        json_set_flag(item, "restarts", true);
    put_limit(sandbox, item);
    json_object *secrets =
        sandbox->spec.loans.count > 0 ? json_set(item, "secrets", json_new_array()) : NULL;

    ARRAY_EACH (loan, &sandbox->spec.loans)
        json_push_text(secrets, loan->name);
    return item;
}

int watching_list(struct client *client, struct error *error)
{
    json_object *list = json_set(client->reply, "sandboxes", json_new_array());
    AUTO_FREE uint64_t *sent = xcalloc(postern.slot_count, sizeof(*sent));
    const struct sandbox *sandbox;
    int err = kernel_each_entry(postern.kernel.rows, sizeof(struct row_key), sizeof(struct row),
                                add_row, sent);

    err = err
              ?: kernel_each_entry(postern.kernel.running_counts, sizeof(uint32_t),
                                   sizeof(struct running_count), add_running_count, sent);
    if (err)
        return fail_errno(error, err, "cannot read the counts of traffic");
    TAILQ_FOREACH (sandbox, &sandboxes, link)
        if (is_asked_for(sandbox, &client->asked))
            json_push(list, describe(sandbox, sent[sandbox->slot]));
    return 0;
}

int watching_policy(struct client *client, struct error *error)
{
    const struct sandbox *sandbox = sandbox_by_id(client->asked.cgroup_id);

    if (!sandbox || sandbox->damage)
        return fail(error, -ENXIO, "that sandbox has ended, or is damaged");
    struct bytes text = compiled_section(sandbox->rules.ruleset->compiled, SECTION_TEXT);

    json_set_id(client->reply, "ruleset", sandbox->rules.ruleset->serial);
    json_set(client->reply, "text", must(json_object_new_string_len(text.at, (int)text.len)));
    return 0;
}
