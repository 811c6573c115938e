#include "daemon/control/requests.h"

#include "daemon/children/broker.h"
#include "daemon/children/follow.h"
#include "daemon/children/reattach.h"
#include "daemon/children/resolver.h"
#include "daemon/control/edits.h"
#include "daemon/control/lending.h"
#include "daemon/host.h"
#include "daemon/jobs.h"
#include "daemon/report/changes.h"
#include "daemon/report/describe.h"
#include "daemon/report/events.h"
#include "daemon/report/metrics.h"
#include "daemon/sandbox/aborts.h"
#include "daemon/sandbox/guards.h"
#include "daemon/sandbox/holds.h"
#include "daemon/sandbox/kept.h"
#include "daemon/sandbox/lifecycle.h"
#include "daemon/sandbox/pod_bounds.h"
#include "daemon/sandbox/saving.h"
#include "daemon/sandbox/state.h"
#include "daemon/sandbox/watch.h"
#include "protocol/control.h"
#include "protocol/records.h"

#define GRANTS_LISTED_AT_ONCE 8192 /* on the host: `show` goes through them all */

static int on_attach(struct client *client, struct spec *asked, struct error *error)
{
    struct sandbox *sandbox = NULL;
    struct error note;

    host_refresh();
    int err = lifecycle_attach(asked, client->passed_fd, &sandbox, &note, error);

    if (err)
        return err;
    const struct spec *spec = &sandbox->spec;
    AUTO_FREE char *prefix = xasprintf("%s: warning: ", spec->name);

    /* An engine shows nothing that its runtime prints on success. */
    if (spec->kind->hides_policy_file) {
        AUTO_FREE char *warnings = pod_bounds_warnings(spec);

        say_lines(prefix, warnings);
        say_lines(prefix, note.text);
    }
    if (note.text[0])
        client_warn(client, "%s", note.text);
    AUTO(texts_free) struct texts weaknesses = sandbox_weaknesses(sandbox);

    ARRAY_EACH (weakness, &weaknesses)
        client_warn(client, "%s", *weakness);
    AUTO(difference_free)
    struct difference entries = difference_between(NULL, &sandbox->ruleset->policy);

    changes_record(client, sandbox, "attach", &entries);
    edits_announce(client, sandbox);
    if (spec->kind->has_record && !spec->is_again) {
        reattach_restart();
        if (kept_forget(spec->container_id, &note))
            client_warn(client, "earlier edits will be back at its next start: %s", note.text);
    }
    if (spec->kind->is_of_pod)
        follow_start();
    kept_note_home(spec);
    if (spec->ca && kept_store(spec, &note))
        client_warn(client, "its next start may have another certificate authority: %s", note.text);
    edits_warn_of_trust(client, sandbox);
    if (sandbox->is_swept)
        return 0;
    aborts_sweep_older(sandbox, client_reply, client);
    return REPLIES_LATER;
}

/* Ends the attaching again of a container. -ENOENT if there was none. */
static int forget(const char *container_id, struct error *error)
{
    int err = reattach_forget(container_id, error) ?: kept_forget(container_id, error);

    if (err && err != -ENOENT)
        return fail(error, err, "%s, so container %.12s will be attached again at its next start",
                    error->text, container_id);
    return err;
}

static int detach_one(struct client *client, struct sandbox *sandbox, struct error *error)
{
    AUTO_FREE char *name = xstrdup(sandbox->spec.name);
    int err = lifecycle_detach(sandbox, client, error);

    if (!err)
        json_push_text(json_get(client->reply, "detached", json_type_array), name);
    return err;
}

static int detach_all(struct client *client, struct error *error)
{
    AUTO(texts_free) struct texts ids = records_list(SHELF_ATTACHED);
    int err = 0;

    while (!err && !TAILQ_EMPTY(&sandboxes))
        err = detach_one(client, TAILQ_FIRST(&sandboxes), error);
    ARRAY_EACH (id, &ids)
        err = forget(*id, error) ?: err;
    return err;
}

static int detach_named(struct client *client, struct spec *asked, struct error *error)
{
    struct sandbox *sandbox = NULL;
    int err = 0;

    /* A stopped container has no sandbox, but would have been attached at its next start. */
    if (!asked->name && asked->container_id) {
        if (!(err = forget(asked->container_id, error)))
            changes_record_stopped(client, asked->container_id, "detach");
        return err == -ENOENT ? fail(error, -ENXIO, "it has no record") : err;
    }
    if ((err = sandbox_named(asked->name, &sandbox, error)))
        return err;
    spec_set(&asked->container_id, sandbox->spec.container_id);
    err = detach_one(client, sandbox, error) ?: forget(asked->container_id, error);
    return err == -ENOENT ? 0 : err;
}

static int on_detach(struct client *client, struct spec *asked, struct error *error)
{
    json_set(client->reply, "detached", json_new_array());
    int err = json_get_flag(client->request, "all") ? detach_all(client, error)
                                                    : detach_named(client, asked, error);

    holds_review();
    if (err)
        return err;
    resolver_sync(client_reply, client);
    return REPLIES_LATER;
}

static int on_labels(struct client *client UNUSED, struct spec *asked, struct error *error)
{
    struct sandbox *sandbox = sandbox_by_id(asked->cgroup_id);

    if (!sandbox || sandbox->damage || !sandbox->spec.lacks_labels)
        return 0;
    spec_copy(&sandbox->spec, asked, SPEC_LABELS);
    return state_save(sandbox->config.id, &sandbox->spec, error);
}

/* The watcher has judged an attached container anew, or has removed the record of one. */
static int on_review(struct client *client UNUSED, struct spec *asked, struct error *error)
{
    struct sandbox *sandbox = sandbox_by_id(asked->cgroup_id);

    if (!sandbox)
        holds_review();
    if (!sandbox || sandbox->damage)
        return 0;
    if (sandbox->spec.weak.count == 0 && asked->weak.count > 0)
        say("%s has become weak: %s", sandbox->spec.name, asked->weak.at[0]);
    spec_copy(&sandbox->spec, asked, SPEC_WEAKNESS);
    guards_raise(sandbox);
    return state_save(sandbox->config.id, &sandbox->spec, error);
}

/* What came of reading its ConfigMap. */
static int on_followed(struct client *client, struct spec *asked, struct error *error UNUSED)
{
    struct sandbox *sandbox = sandbox_by_id(asked->cgroup_id);
    const char *why = json_get_text(client->request, "error");

    if (!sandbox)
        return 0;
    spec_set(&sandbox->policy_error, why);
    if (why) {
        say("%s keeps the policy that it had: %s", sandbox->spec.name, why);
        changes_record(NULL, sandbox, "reload-failed", NULL);
    }
    return 0;
}

static int on_list(struct client *client, struct spec *asked UNUSED, struct error *error UNUSED)
{
    json_object *list = json_set(client->reply, "sandboxes", json_new_array());
    bool is_brief = json_get_flag(client->request, "brief");
    const struct sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &sandboxes, link)
        if (is_brief || !sandbox_is_hidden(sandbox))
            json_push(list, is_brief ? describe_name(sandbox) : describe_summary(sandbox));
    return 0;
}

static int on_show(struct client *client, struct spec *asked, struct error *error)
{
    struct sandbox *sandbox = NULL;
    int err = sandbox_named(asked->name, &sandbox, error);

    if (err)
        return err;
    json_object_put(client->reply);
    client->reply = describe_in_full(sandbox, !json_get_flag(client->request, "without_grants"));
    if (json_get_flag(client->request, "with_spec") && !sandbox->damage)
        describe_spec(sandbox, client->reply);
    return 0;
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
        events_drain(sandbox);
        events_log_drops(sandbox);
    }
    client_reply(client);
}

static int on_sync(struct client *client, struct spec *asked UNUSED, struct error *error UNUSED)
{
    resolver_sync(on_synced, client);
    return REPLIES_LATER;
}

/* Writes the traffic of one sandbox, or of all. */
static int on_traffic(struct client *client UNUSED, struct spec *asked, struct error *error)
{
    struct sandbox *sandbox;
    int err = 0;

    TAILQ_FOREACH (sandbox, &sandboxes, link)
        if (!asked->name || strcmp(asked->name, sandbox->spec.name) == 0)
            err = saving_store(sandbox) ?: err;
    return err ? fail_errno(error, err, "cannot write the log") : 0;
}

static int on_config(struct client *client, struct spec *asked UNUSED, struct error *error UNUSED)
{
    describe_config(client->reply);
    return 0;
}

static int on_metrics(struct client *client, struct spec *asked UNUSED, struct error *error UNUSED)
{
    AUTO_FREE char *text = metrics_format();

    json_set_text(client->reply, "text", text);
    return 0;
}

enum access {
    READS,
    READS_AS_ROOT,
    CHANGES,
    EDITS, /* and can be tried first */
};

enum reach {
    OF_ONE,  /* the sandbox that it names */
    OF_NEW,  /* one that is about to start */
    OF_ALL,  /* it may change any */
    OF_NONE, /* it only reads, and is quick */
};

static const struct operation {
    const char *op;
    handler *handle;
    enum access access;
    enum reach reach;
} operations[] = {
    {"attach", on_attach, CHANGES, OF_NEW},
    {"detach", on_detach, CHANGES, OF_ALL},
    {"network", edits_network, CHANGES, OF_ONE},
    {"labels", on_labels, CHANGES, OF_ONE},
    {"review", on_review, CHANGES, OF_ONE},
    {"followed", on_followed, CHANGES, OF_ONE},
    {"narrow", edits_narrow, CHANGES, OF_ONE},
    {"update", edits_update, EDITS, OF_ONE},
    {"allow", edits_allow, EDITS, OF_ONE},
    {"revoke", edits_revoke, EDITS, OF_ONE},
    {"reset", edits_reset, EDITS, OF_ONE},
    {"list", on_list, READS, OF_NONE},
    {"show", on_show, READS, OF_ONE},
    {"sync", on_sync, READS, OF_NONE},
    {"config", on_config, READS, OF_NONE},
    {"metrics", on_metrics, READS, OF_NONE},
    {"traffic", on_traffic, READS, OF_NONE},
    {"plan", lending_plan, CHANGES, OF_NEW},
    {"lend", lending_lend, CHANGES, OF_ONE},
    {"add-secret", lending_add_secret, CHANGES, OF_ALL},
    {"remove-secret", lending_remove_secret, CHANGES, OF_ALL},
    {"secrets", lending_list_secrets, READS_AS_ROOT, OF_NONE},
};

static bool is_long(const char *text)
{
    return text && strnlen(text, JOB_BYTES_MIN) == JOB_BYTES_MIN;
}

static bool needs_job(const struct operation *operation, const struct spec *asked,
                      const struct sandbox *named)
{
    if (operation->reach >= OF_ALL)
        return operation->reach == OF_ALL && job_is_holding(NULL);
    if (is_long(asked->policy) || is_long(asked->offered) || (named && job_is_holding(named)))
        return true;
    if (operation->handle == on_show && postern.counters->total.grants > GRANTS_LISTED_AT_ONCE)
        return true;
    return operation->reach == OF_ONE && named &&
           (is_long(named->ruleset->text) || broker_runs(named));
}

static void handle_as_job(void *client)
{
    requests_handle(client);
}

static int carry_out(const struct operation *operation, struct client *client, struct spec *asked,
                     struct error *error)
{
    /* Many sandboxes may have ended at once, and one that starts or ends need not wait for all. */
    watch_catch_up(operation->reach == OF_NEW || operation->handle == on_sync ||
                           operation->handle == on_config
                       ? asked
                       : NULL);
    const struct sandbox *named = sandbox_by_id(asked->cgroup_id)
                                      ?: asked->name ? sandbox_by_name(asked->name)
                                                     : NULL;

    if (!job_may_wait() && needs_job(operation, asked, named)) {
        jobs_add(handle_as_job, client);
        return REPLIES_LATER;
    }
    if (operation->reach >= OF_ALL)
        job_stop_waiting();
    job_hold(operation->reach == OF_ONE ? named : NULL);
    return operation->handle(client, asked, error);
}

static int dispatch(struct client *client, struct error *error)
{
    const char *op = json_get_text(client->request, "op") ?: "";
    AUTO_SPEC struct spec asked = {0};

    client->only_tries = text_starts_with(op, CONTROL_TRY);
    op += client->only_tries ? strlen(CONTROL_TRY) : 0;
    for (const struct operation *each = operations; each < operations + COUNT(operations); each++) {
        if (strcmp(op, each->op) != 0 || (client->only_tries && each->access != EDITS))
            continue;
        if (client->caller.uid != 0 && each->access != READS)
            return fail(error, -EPERM,
                        "reader-group may only read, and only about sandboxes; use sudo");
        if (spec_read(&asked, SPEC_REQUEST, client->request, error))
            return fail(error, -EPROTO, "the daemon cannot read this request: %s", error->text);
        return carry_out(each, client, &asked, error);
    }
    return fail(error, -EPROTO, "the daemon does not know this request; restart it if it is older");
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
