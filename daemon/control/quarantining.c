#include "daemon/control/quarantining.h"

#include "daemon/children/resolver.h"
#include "daemon/report/changes.h"
#include "daemon/report/ring.h"
#include "daemon/sandbox/quarantine.h"

/* All are shut at once. Their connections, which stall from then on, are aborted one at a time. */
struct sweeps {
    struct client *client;
    struct ARRAY(uint64_t) ids;
    uint64_t aborted;
    struct event *timer;
};

static void sweep_one(struct sweeps *sweeps, struct sandbox *sandbox)
{
    struct swept swept = aborts_sweep(sandbox, sandbox->rules.ruleset);
    AUTO(texts_free) struct texts weaknesses = sandbox_weaknesses(sandbox);

    sweeps->aborted += swept.aborted;
    if (swept.err || swept.is_partial)
        client_warn(
            sweeps->client,
            "%s: some connections cannot be aborted; they only stall, and can still receive",
            sandbox->spec.name);
    if (!sandbox->spec.kind)
        client_warn(sweeps->client,
                    "%s is damaged, and may not be known again after a restart; stop it",
                    sandbox->spec.name);
    if (weaknesses.count > 0)
        client_warn(sweeps->client, "%s is weak, and could get past its quarantine; stop it: %s",
                    sandbox->spec.name, weaknesses.at[0]);
}

static void sweep_next(int fd UNUSED, short what UNUSED, void *arg)
{
    struct sweeps *sweeps = arg;

    if (sweeps->ids.count > 0) {
        struct sandbox *sandbox = sandbox_by_id(sweeps->ids.at[--sweeps->ids.count]);

        if (sandbox && sandbox->is_quarantined)
            sweep_one(sweeps, sandbox);
        daemon_after(&sweeps->timer, 0, sweep_next, sweeps);
        return;
    }
    json_set_int(sweeps->client->reply, "aborted", (int64_t)sweeps->aborted);
    resolver_sync(client_reply, sweeps->client);
    daemon_drop_event(&sweeps->timer);
    free(sweeps->ids.at);
    free(sweeps);
}

static void review_all(struct client *client)
{
    struct sweeps *sweeps = xcalloc(1, sizeof(*sweeps));
    json_object *changed = json_set(client->reply, "changed", json_new_array());
    struct sandbox *sandbox;
    struct error error;

    sweeps->client = client;
    ring_drain();
    TAILQ_FOREACH (sandbox, &sandboxes, link) {
        int outcome = quarantine_review(sandbox, client, &error);

        if (outcome < 0)
            client_fail(client, outcome, &error);
        if (outcome > 0 && !sandbox_is_hidden(sandbox))
            json_push_text(changed, sandbox->spec.name);
        if (outcome > 0 && sandbox->is_quarantined)
            ARRAY_ADD(&sweeps->ids, sandbox->config.id);
    }
    quarantining_list(client, &error);
    sweep_next(-1, 0, sweeps);
}

/* The order that a NAME stands for. One whose container has no sandbox is known by its name too. */
static json_object *find_standing(const struct client *client, const struct sandbox *sandbox,
                                  bool may_go_by_name)
{
    json_object *orders = quarantine_orders(), *found = NULL;

    for (size_t i = 0; i < json_count(orders); i++) {
        json_object *order = json_at(orders, i);
        const char *id = json_get_text(order, "id");

        if (id && (sandbox ? quarantine_order_covers(order, sandbox)
                           : text_equals(id, client->asked.container_id)))
            return order;
        if (may_go_by_name &&
            text_equals(json_get_text(order, "name"), json_get_text(client->request, "typed")) &&
            !quarantine_order_is_in_use(order))
            found = order;
    }
    return found;
}

static int make_order(const struct client *client, const struct sandbox *sandbox,
                      json_object **order, struct error *error)
{
    const struct spec *asked = &client->asked;
    const char *typed = json_get_text(client->request, "typed");

    *order = sandbox ? quarantine_order_of(sandbox) : json_new();
    if (sandbox)
        return 0;
    if (json_get_flag(client->request, "is_fleet")) {
        json_set(*order, "labels", json_new());
        labels_put(*order, "labels", &asked->labels, false);
        return 0;
    }
    json_set_text(*order, "id", asked->container_id);
    json_set_text(*order, "name", typed);
    json_set_text(*order, "home", asked->engine_dir);
    return sandbox_name_is_valid(asked->container_id) && sandbox_name_is_valid(typed)
               ? 0
               : fail(error, -ENXIO, "no sandbox '%s'; `postern list` shows them", typed ?: "");
}

/* With no sandbox to record it under, since one for labels or for all is about later ones too. */
static void record_order(struct client *client, json_object *order, bool undoes)
{
    AUTO_JSON json_object *difference = json_new();
    AUTO_FREE char *words = quarantine_order_words(order);

    json_push_text(json_set(difference, undoes ? "removed" : "added", json_new_array()), words);
    json_set_int(difference, undoes ? "removed_count" : "added_count", 1);
    changes_record(client, &(struct sandbox){.spec.name = "quarantine.orders"},
                   undoes ? "release" : "quarantine", difference);
}

static int undo(const struct sandbox *sandbox, json_object *order, struct error *error)
{
    AUTO_FREE char *words = quarantine_order_words(order);
    AUTO_FREE char *cause = sandbox ? quarantine_cause(sandbox) : NULL;
    int err = quarantine_orders_remove(order, error);

    if (err == -ENOENT && cause)
        return quarantine_orders_covering(sandbox)
                   ? fail(error, err, "%s is in quarantine %s; undo that", words, cause)
                   : 0;
    if (err == -ENOENT)
        return fail(error, err, "`postern quarantine %s` does not stand; nothing was changed",
                    words);
    return err;
}

int quarantining_order(struct client *client, struct error *error)
{
    const struct spec *asked = &client->asked;
    bool undoes = json_get_flag(client->request, "undo");
    AUTO_JSON json_object *order = NULL;
    struct sandbox *sandbox = NULL;
    struct error unstored = {""};
    int err = asked->name ? sandbox_named(asked->name, &sandbox, error) : 0;

    if (!err && sandbox && asked->cgroup_id && asked->cgroup_id != sandbox->config.id)
        err = fail(error, -ENXIO, "%s has ended, and another has its name", asked->name);
    if (err)
        return err;
    json_object *standing = find_standing(client, sandbox, undoes);

    if (standing && (undoes || sandbox))
        order = json_object_get(standing);
    else
        err = make_order(client, sandbox, &order, error);
    if (err || (err = undoes ? undo(sandbox, order, error)
                             : quarantine_orders_add(json_object_get(order), &unstored, error)))
        return err;
    if (unstored.text[0])
        client_warn(client,
                    "%s; the quarantine holds, but until it can be stored, a restart of the daemon "
                    "leaves only the running sandboxes in it, and a reboot none",
                    unstored.text);
    if (!sandbox)
        record_order(client, order, undoes);
    review_all(client);
    return REPLIES_LATER;
}

int quarantining_list(struct client *client, struct error *error UNUSED)
{
    json_object *list = json_set(client->reply, "orders", json_new_array());
    json_object *orders = quarantine_orders();
    json_object *held = json_set(client->reply, "quarantined", json_new());
    const struct sandbox *sandbox;

    for (size_t i = 0; i < json_count(orders); i++) {
        AUTO_FREE char *words = quarantine_order_words(json_at(orders, i));

        json_push_text(list, words);
    }
    TAILQ_FOREACH (sandbox, &sandboxes, link) {
        AUTO_FREE char *cause = sandbox_is_hidden(sandbox) ? NULL : quarantine_cause(sandbox);

        json_set_text(held, sandbox->spec.name, cause);
    }
    return 0;
}
