#include "daemon/control/attaching.h"

#include "daemon/children/dns_route.h"
#include "daemon/children/follow.h"
#include "daemon/children/reattach.h"
#include "daemon/children/resolver.h"
#include "daemon/control/edits.h"
#include "daemon/host_changes.h"
#include "daemon/report/changes.h"
#include "daemon/sandbox/holds.h"
#include "daemon/sandbox/kept.h"
#include "daemon/sandbox/lifecycle.h"
#include "daemon/sandbox/quarantine.h"
#include "daemon/sandbox/revisions.h"
#include "protocol/records.h"

/* What only the daemon knows of a sandbox that is about to start. */
static int add_admission(struct revision *revision)
{
    struct spec *spec = &revision->next;
    json_object *request = revision->compilation.call.request, *kept = NULL;
    AUTO_SPEC struct spec updated = {0};
    struct error why;
    int err = lifecycle_check_weak(spec, &spec->weak, &revision->error);

    /* One that has restarted runs whether or not it is accepted, and so is denied everything. */
    if (err && !spec->is_again)
        return err;
    json_set_text(request, "refusal", err ? revision->error.text : NULL);
    /* An `attach` that somebody typed starts afresh. */
    if (!spec->kind->is_container || (spec->kind->has_record && !spec->is_again))
        return 0;
    if (kept_read(spec, &kept, &why))
        json_set_text(request, "kept_error", why.text);
    if (kept && spec_read(&updated, SPEC_SOURCES, json_set(request, "kept", kept), &why) == 0)
        sources_add_files(&revision->more_sources, &updated.sources);
    return 0;
}

static int start_revision(struct client *client, struct revision how, struct error *error)
{
    if (!client->asked.kind)
        return fail(error, -EPROTO, "the request does not say what kind of sandbox it is for");
    how.op = "attach";
    how.client = client;
    how.is_for_new = true;
    how.add_to_call = add_admission;
    revision_start(memcpy(xcalloc(1, sizeof(how)), &how, sizeof(how)));
    return REPLIES_LATER;
}

/* A container is refused here already, since Podman may not show why a hook failed. */
static void on_planned(struct revision *revision, int err)
{
    struct client *client = revision->client;

    json_set_flag(client->reply, "wants_broker",
                  !err && json_get_flag(revision->compilation.call.result, "wants_broker"));
    if (err && (client->asked.kind->is_container || err != -EINVAL))
        client_fail(client, err, &revision->error);
    client_reply(client);
    revision_end(revision);
}

int attaching_plan(struct client *client, struct error *error)
{
    return start_revision(client, (struct revision){.only_tries = true, .on_ready = on_planned},
                          error);
}

static void report(const struct revision *revision, const struct sandbox *sandbox)
{
    struct client *client = revision->client;
    const char *note = json_text(revision_result(revision, "note"));
    AUTO_FREE char *prefix = xasprintf("%s: warning: ", sandbox->spec.name);
    AUTO(texts_free) struct texts weaknesses = sandbox_weaknesses(sandbox);

    /* An engine shows nothing that its runtime prints on success. */
    if (sandbox->spec.kind->hides_policy_file) {
        say_lines(prefix, json_text(revision_result(revision, "warnings")));
        say_lines(prefix, note);
    }
    if (note)
        client_warn(client, "%s", note);
    ARRAY_EACH (weakness, &weaknesses)
        client_warn(client, "%s", *weakness);
    changes_record(client, sandbox, "attach", revision_result(revision, "difference"));
    quarantine_announce(sandbox);
    edits_announce(client, sandbox);
    edits_warn_of_trust(client, sandbox);
}

/* Sees to what must be known of its container after this sandbox has ended. */
static void remember(struct client *client, const struct sandbox *sandbox, bool had_authority)
{
    const struct spec *spec = &sandbox->spec;
    struct error why;

    if (spec->kind->has_record && !spec->is_again) {
        reattach_restart();
        if (kept_forget(spec->container_id, &why))
            client_warn(client, "earlier edits will be back at its next start: %s", why.text);
    }
    if (spec->kind->is_of_pod)
        follow_start();
    kept_note_engine_dir(spec);
    if (spec->ca && !had_authority && kept_store(spec, sandbox->rules.lasting, &why))
        client_warn(client, "its next start may have another certificate authority: %s", why.text);
}

static void on_compiled(struct revision *revision, int err)
{
    struct client *client = revision->client;
    struct sandbox *sandbox = NULL;
    bool had_authority = revision->next.ca;

    /*
     * A detach may have come since the watcher read the record, and has the last word. A record
     * that has been written since then is another attach's.
     */
    if (revision->next.is_again && revision->next.kind->has_record &&
        (revision->is_withdrawn || record_is_gone(RECORD_ATTACHED, revision->next.container_id))) {
        client_reply(client);
        revision_end(revision);
        return;
    }
    err = err
              ?: lifecycle_attach(&revision->next, &revision->rules, client->passed_fd, &sandbox,
                                  &revision->error);
    if (err) {
        client_fail(client, err, &revision->error);
    } else {
        report(revision, sandbox);
        remember(client, sandbox, had_authority);
    }
    if (err || sandbox->sweeping.is_swept)
        client_reply(client);
    else
        aborts_sweep_older(sandbox, client_reply, client);
    revision_end(revision);
}

static int describe_network(struct revision *revision)
{
    struct spec *spec = &revision->next;
    int netns = revision->client->passed_fd, err = netns_cookie(netns, &spec->netns_cookie);

    if (err)
        return fail_errno(&revision->error, err, "cannot enter the network namespace");
    spec->own_netns = !spec->kind->borrows_netns && !netns_is_hosts(netns);
    dns_route_settle(spec);
    return 0;
}

int attaching_attach(struct client *client, struct error *error)
{
    host_changes_look();
    return start_revision(client,
                          (struct revision){.id = client->asked.cgroup_id,
                                            .amend = describe_network,
                                            .on_ready = on_compiled},
                          error);
}

/* Ends the attaching again of a container. -ENOENT if there was none. */
static int forget(const char *container_id, struct error *error)
{
    int err = reattach_forget(container_id, error) ?: kept_forget(container_id, error);

    if (!err)
        revision_withdraw(container_id);
    if (err && err != -ENOENT)
        return fail(error, err, "%s, so container %.12s will be attached again at its next start",
                    error->text, container_id);
    return err;
}

/* A detach opens everything, which nobody may do to such a sandbox in passing. */
static int check_not_quarantined(const struct sandbox *sandbox, struct error *error)
{
    AUTO_FREE char *cause = quarantine_cause(sandbox);

    return cause ? fail(error, -EPERM,
                        "nothing was detached: %s is in quarantine, %s; undo that first",
                        sandbox->spec.name, cause)
                 : 0;
}

/* Without its record it would not be attached at its next start, and so would start free. */
static int check_stopped(const char *container_id, struct error *error)
{
    struct sandbox stopped = {.spec = {.kind = &kinds[KIND_ATTACH],
                                       .name = (char *)container_id,
                                       .container_id = (char *)container_id,
                                       .lacks_labels = true}};

    quarantine_decide(&stopped);
    return check_not_quarantined(&stopped, error);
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
    AUTO(texts_free) struct texts ids = records_list(RECORD_ATTACHED);
    const struct sandbox *sandbox;
    int err = 0;

    TAILQ_FOREACH (sandbox, &sandboxes, link)
        if ((err = check_not_quarantined(sandbox, error)))
            return err;
    ARRAY_EACH (id, &ids)
        if (!sandbox_by_container(*id) && (err = check_stopped(*id, error)))
            return err;
    while (!err && !TAILQ_EMPTY(&sandboxes))
        err = detach_one(client, TAILQ_FIRST(&sandboxes), error);
    ARRAY_EACH (id, &ids)
        err = forget(*id, error) ?: err;
    return err;
}

static int detach_named(struct client *client, struct error *error)
{
    struct spec *asked = &client->asked;
    bool is_by_container = !asked->name && asked->container_id;
    struct sandbox *sandbox = is_by_container ? sandbox_by_container(asked->container_id) : NULL;
    int err = 0;

    /* A stopped container has no sandbox, but would have been attached at its next start. */
    if (is_by_container && !sandbox) {
        if (!(err =
                  check_stopped(asked->container_id, error) ?: forget(asked->container_id, error)))
            changes_record_stopped(client, asked->container_id, "detach");
        return err == -ENOENT ? fail(error, -ENXIO, "it has no record") : err;
    }
    if ((!sandbox && (err = sandbox_named(asked->name, &sandbox, error))) ||
        (err = check_not_quarantined(sandbox, error)))
        return err;
    spec_set(&asked->container_id, sandbox->spec.container_id);
    err = detach_one(client, sandbox, error) ?: forget(asked->container_id, error);
    return err == -ENOENT ? 0 : err;
}

int attaching_detach(struct client *client, struct error *error)
{
    json_set(client->reply, "detached", json_new_array());
    int err = json_get_flag(client->request, "all") ? detach_all(client, error)
                                                    : detach_named(client, error);

    holds_review();
    if (err)
        return err;
    resolver_sync(client_reply, client);
    return REPLIES_LATER;
}
