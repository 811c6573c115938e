#include "daemon/control/requests.h"

#include "daemon/apart.h"
#include "daemon/children/broker.h"
#include "daemon/children/recorder.h"
#include "daemon/children/resolver.h"
#include "daemon/control/attaching.h"
#include "daemon/control/edits.h"
#include "daemon/control/lending.h"
#include "daemon/control/quarantining.h"
#include "daemon/control/showing.h"
#include "daemon/control/watching.h"
#include "daemon/report/changes.h"
#include "daemon/report/describe.h"
#include "daemon/report/events.h"
#include "daemon/report/metrics.h"
#include "daemon/report/ring.h"
#include "daemon/sandbox/holds.h"
#include "daemon/sandbox/lifecycle.h"
#include "daemon/sandbox/quarantine.h"
#include "daemon/sandbox/saving.h"
#include "daemon/sandbox/state.h"
#include "protocol/control.h"

static int on_labels(struct client *client, struct error *error)
{
    struct sandbox *sandbox = sandbox_by_id(client->asked.cgroup_id);

    if (!sandbox || sandbox->damage || !sandbox->spec.lacks_labels)
        return 0;
    spec_copy(&sandbox->spec, &client->asked, SPEC_LABELS);
    /* A label that is now known can only let it out, since one in doubt counted as a match. */
    int err = quarantine_review(sandbox, NULL, error);

    return err < 0 ? err : state_save(sandbox->config.id, &sandbox->spec, &sandbox->rules, error);
}

/* The watcher has judged an attached container anew, or has removed the record of one. */
static int on_review(struct client *client, struct error *error)
{
    struct sandbox *sandbox = sandbox_by_id(client->asked.cgroup_id);

    if (!sandbox)
        holds_review();
    if (!sandbox || sandbox->damage)
        return 0;
    if (sandbox->spec.weak.count == 0 && client->asked.weak.count > 0)
        say("%s has become weak: %s", sandbox->spec.name, client->asked.weak.at[0]);
    spec_copy(&sandbox->spec, &client->asked, SPEC_WEAKNESS);
    guards_raise(sandbox);
    return state_save(sandbox->config.id, &sandbox->spec, &sandbox->rules, error);
}

/* What came of reading its ConfigMap. */
static int on_followed(struct client *client, struct error *error UNUSED)
{
    struct sandbox *sandbox = sandbox_by_id(client->asked.cgroup_id);
    const char *why = json_get_text(client->request, "error");

    if (!sandbox)
        return 0;
    spec_set(&sandbox->following.error, why);
    if (why) {
        say("%s keeps the policy that it had: %s", sandbox->spec.name, why);
        changes_record(NULL, sandbox, "reload-failed", NULL);
    }
    return 0;
}

static int on_list(struct client *client, struct error *error UNUSED)
{
    json_object *list = json_set(client->reply, "sandboxes", json_new_array());
    bool is_brief = json_get_flag(client->request, "brief");
    const struct sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &sandboxes, link)
        if (is_brief || !sandbox_is_hidden(sandbox))
            json_push(list, is_brief ? describe_name(sandbox) : describe_summary(sandbox));
    return 0;
}

/* The log itself tells of events that it could not hold, but not of traffic. */
static void on_stored(void *arg)
{
    struct client *client = arg;
    int trouble = recorder_counts()->trouble;
    struct error error;

    if (trouble == -ETIMEDOUT ||
        (trouble && json_is_text(json_object_object_get(client->request, "op"), "traffic")))
        client_fail(client, fail_errno(&error, trouble, "cannot write the log"), &error);
    client_reply(client);
}

/* For the sandbox that it names, which may have ended, or else for all. */
static void on_synced(void *arg)
{
    struct client *client = arg;
    const char *name = json_get_text(client->request, "name");
    struct sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &sandboxes, link) {
        if (name && strcmp(name, sandbox->spec.name) != 0)
            continue;
        broker_drain(sandbox);
        ring_drain();
        events_log_drops(sandbox);
    }
    recorder_sync(on_stored, client);
}

static int on_sync(struct client *client, struct error *error UNUSED)
{
    resolver_sync(on_synced, client);
    return REPLIES_LATER;
}

struct storing {
    struct client *client;
    uint64_t asked_ns;
};

static bool is_named(const struct client *client, const struct sandbox *sandbox)
{
    return !client->asked.name || strcmp(client->asked.name, sandbox->spec.name) == 0;
}

static int catch_up(void *arg)
{
    const struct storing *storing = arg;
    struct sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &sandboxes, link)
        if (is_named(storing->client, sandbox))
            saving_catch_up(sandbox, storing->asked_ns);
    return 0;
}

static void on_caught_up(void *arg, int outcome UNUSED)
{
    AUTO_FREE struct storing *storing = arg;
    struct client *client = storing->client;
    struct sandbox *sandbox;
    struct error error;
    int err = 0;

    TAILQ_FOREACH (sandbox, &sandboxes, link)
        if (is_named(client, sandbox))
            err = saving_store(sandbox) ?: err;
    if (!err) {
        recorder_sync(on_stored, client);
        return;
    }
    client_fail(client, fail_errno(&error, err, "cannot write the log"), &error);
    client_reply(client);
}

/* Writes the traffic of one sandbox, or of all. */
static int on_traffic(struct client *client, struct error *error UNUSED)
{
    struct storing *storing = xcalloc(1, sizeof(*storing));

    *storing = (struct storing){client, boot_ns()};
    apart_run(true, catch_up, on_caught_up, storing);
    return REPLIES_LATER;
}

static int on_config(struct client *client, struct error *error UNUSED)
{
    describe_config(client->reply);
    return 0;
}

static int on_metrics(struct client *client, struct error *error UNUSED)
{
    metrics_describe(client->reply);
    return 0;
}

enum access {
    READS,
    READS_AS_ROOT,
    CHANGES,
    EDITS, /* and can be tried first */
};

static const struct operation {
    const char *op;
    handler *handle;
    enum access access;
    /* Many sandboxes may have ended at once, and one that starts or ends need not wait for all. */
    bool is_on_hot_path;
} operations[] = {
    {"attach", attaching_attach, CHANGES, true},
    {"plan", attaching_plan, CHANGES, true},
    {"detach", attaching_detach, CHANGES, false},
    {"network", edits_network, CHANGES, false},
    {"labels", on_labels, CHANGES, false},
    {"review", on_review, CHANGES, false},
    {"followed", on_followed, CHANGES, false},
    {"reload", edits_edit, CHANGES, false},
    {"narrow", edits_edit, CHANGES, false},
    {"update", edits_edit, EDITS, false},
    {"allow", edits_edit, EDITS, false},
    {"revoke", edits_edit, EDITS, false},
    {"reset", edits_edit, EDITS, false},
    {"quarantine", quarantining_order, CHANGES, false},
    {"quarantines", quarantining_list, READS, false},
    {"list", on_list, READS, false},
    {"watch", watching_list, READS, false},
    {"policy", watching_policy, READS, true},
    {"show", showing_show, READS, false},
    {"sync", on_sync, READS, true},
    {"config", on_config, READS, true},
    {"metrics", on_metrics, READS, false},
    {"traffic", on_traffic, READS, false},
    {"lend", lending_lend, CHANGES, false},
    {"add-secret", lending_add_secret, CHANGES, false},
    {"remove-secret", lending_remove_secret, CHANGES, false},
    {"renewed", lending_take_renewal, CHANGES, true},
    {"secrets", lending_list_secrets, READS_AS_ROOT, false},
};

static int dispatch(struct client *client, struct error *error)
{
    const char *op = json_get_text(client->request, "op") ?: "";

    client->only_tries = text_starts_with(op, CONTROL_TRY);
    op += client->only_tries ? strlen(CONTROL_TRY) : 0;
    for (const struct operation *each = operations; each < operations + COUNT(operations); each++) {
        if (strcmp(op, each->op) != 0 || (client->only_tries && each->access != EDITS))
            continue;
        if (client->caller.uid != 0 && each->access != READS)
            return fail(error, -EPERM,
                        "reader-group may only read, and only about sandboxes; use sudo");
        if (spec_read(&client->asked, SPEC_REQUEST, client->request, error))
            return fail(error, -EPROTO, "the daemon cannot read this request: %s", error->text);
        lifecycle_catch_up(each->is_on_hot_path ? &client->asked : NULL);
        return each->handle(client, error);
    }
    return fail(error, -EPROTO, "the daemon does not know this request");
}

void requests_handle(struct client *client)
{
    struct error error = {""};
    int outcome = dispatch(client, &error);

    if (outcome < 0)
        client_fail(client, outcome, &error);
    if (outcome != REPLIES_LATER)
        client_reply(client);
}
