#include "daemon/control/edits.h"

#include "daemon/children/dns_route.h"
#include "daemon/children/resolver.h"
#include "daemon/report/changes.h"
#include "daemon/report/describe.h"
#include "daemon/sandbox/changing.h"
#include "daemon/sandbox/kept.h"
#include "daemon/sandbox/quarantine.h"
#include "protocol/control.h"

void edits_announce(struct client *client, const struct sandbox *sandbox)
{
    const struct ruleset *ruleset = sandbox->rules.ruleset;
    const char *cause = ruleset_has(ruleset, TRAIT_UNRESTRICTED) ? "'*'" : "mode=audit";
    AUTO_FREE char *quarantine = quarantine_cause(sandbox);

    json_set(client->reply, "sandbox", describe_summary(sandbox));
    if (quarantine)
        client_warn(client, "%s is in quarantine, %s; its policy holds only once that is undone",
                    sandbox->spec.name, quarantine);
    if (!ruleset_has(ruleset, TRAIT_UNRESTRICTED | TRAIT_AUDIT))
        return;
    say("%s is UNRESTRICTED: its policy holds %s", sandbox->spec.name, cause);
    client_warn(client, "%s is UNRESTRICTED: its policy holds %s", sandbox->spec.name, cause);
}

void edits_warn_of_trust(struct client *client, const struct sandbox *sandbox)
{
    if (ruleset_has(sandbox->rules.ruleset, TRAIT_USES_BROKER) && !sandbox->spec.trusts_broker)
        client_warn(client,
                    "%s needs the broker, which its clients will not trust: start it with "
                    "broker=on, or give them the `ca` of `postern show %s --json`",
                    sandbox->spec.name, sandbox->spec.name);
}

/* These name entries, for the operator to read. A compiler can set no other key of the reply. */
static void pass_on(struct client *client, json_object *said)
{
    static const char *const keys[] = {"added",         "added_count", "removed",
                                       "removed_count", "absent",      "open",
                                       "open_count",    "held_back",   "held_back_count"};
    json_object *warnings = json_get(said, "warnings", json_type_array);

    json_copy_keys(client->reply, said, keys, COUNT(keys));
    for (size_t i = 0; i < json_count(warnings); i++)
        client_warn(client, "%s", json_text(json_at(warnings, i)) ?: "");
}

/* As in `postern allow one two example.com`, meant for both. */
static void warn_of_sandboxes(struct client *client, const struct sandbox *sandbox,
                              json_object *names)
{
    for (size_t i = 0; i < json_count(names); i++) {
        const char *name = json_text(json_at(names, i)) ?: "";
        const struct sandbox *other = sandbox_by_name(name);

        if (other && other != sandbox)
            client_warn(client,
                        "'%s' is a sandbox, and is now a host that %s may reach; one command edits "
                        "one sandbox, and `postern revoke %s %s` undoes this",
                        name, sandbox->spec.name, sandbox->spec.name, name);
    }
}

static void warn_of_shortfalls(struct client *client, const struct sandbox *sandbox,
                               const struct change *change)
{
    if (change->unstored.text[0])
        client_warn(
            client,
            "%s; the edit holds, but if the daemon restarts before there is room, %s has no "
            "DNS until it is attached again",
            change->unstored.text, sandbox->spec.name);
    if (change->unkept.text[0])
        client_warn(client,
                    "%s; the edit holds, through restarts of the container too, but only for as "
                    "long as this daemon runs or until it can be stored",
                    change->unkept.text);
    if (change->swept.err)
        client_warn(client, "cannot abort refused connections, which only stall: %s",
                    strerror(-change->swept.err));
    if (change->swept.is_partial)
        client_warn(client,
                    "%s has used a network namespace that cannot be found now; any refused "
                    "connection there only stalls, and can still receive",
                    sandbox->spec.name);
    if (change->unrecorded.text[0])
        client_warn(client, "its next start will have the policy that it had: %s",
                    change->unrecorded.text);
}

static void on_edited(struct change *change, struct sandbox *sandbox, int err)
{
    struct revision *revision = &change->revision;
    struct client *client = revision->client;
    const char *failure = json_text(revision_result(revision, "failure"));

    /* A reload whose files cannot be applied still applies the host's defaults and ceiling. */
    if (err || failure)
        client_fail(client, err ?: fail(&revision->error, -EINVAL, "%s", failure),
                    &revision->error);
    if (!err)
        pass_on(client, revision_result(revision, "reply"));
    if (!sandbox) {
        client_reply(client);
        return;
    }
    pass_on(client, revision_result(revision, "difference"));
    json_set_int(client->reply, "aborted", (int64_t)change->swept.aborted);
    if (!ruleset_has(revision->rules.ruleset, TRAIT_USES_BROKER))
        edits_warn_of_trust(client, sandbox);
    warn_of_shortfalls(client, sandbox, change);
    warn_of_sandboxes(client, sandbox, revision_result(revision, "bare_names"));
    edits_announce(client, sandbox);
    resolver_set_policy(sandbox, client_reply, client);
}

/* Version 0.1.0 did not store a container's `engine_dir`, so the command finds it out. */
static int learn_engine_dir(struct revision *revision)
{
    if (!revision->next.engine_dir && revision->next.kind->is_container)
        spec_set(&revision->next.engine_dir, revision->client->asked.engine_dir);
    return 0;
}

/* A container that is stopped has no sandbox, but may have lasting edits. */
static int reset_stopped(struct client *client, const char *container_id, struct error *error)
{
    /* A start that has read the edits would keep them, and store them again. */
    if (revision_runs_for(container_id) || sandbox_by_container(container_id))
        return fail(error, -EBUSY, "the container is starting, so nothing was changed; try again");
    int err = kept_reset(container_id, error);

    if (!err)
        changes_record_stopped(client, container_id, "reset");
    return err;
}

int edits_edit(struct client *client, struct error *error)
{
    const struct spec *asked = &client->asked;
    const char *op =
        json_get_text(client->request, "op") + client->only_tries * strlen(CONTROL_TRY);
    struct sandbox *sandbox = NULL;
    int err;

    if (strcmp(op, "reset") == 0 && !asked->name && asked->container_id && !client->only_tries)
        return reset_stopped(client, asked->container_id, error);
    if ((err = sandbox_named(asked->name, &sandbox, error)))
        return err;
    if (asked->cgroup_id && asked->cgroup_id != sandbox->config.id)
        return fail(error, -ENXIO, "%s has ended, and another has its name", asked->name);
    if (sandbox->damage)
        return fail(error, -EIO, "%s cannot be edited: %s", asked->name, sandbox->damage);
    if (json_get_flag(client->request, "keep") && !sandbox->spec.kind->is_container)
        return fail(error, -EINVAL, "%s is no container, and never restarts; leave out --keep",
                    asked->name);
    change_start(&(struct change){.revision = {.id = sandbox->config.id,
                                               .op = op,
                                               .client = client,
                                               .only_tries = client->only_tries,
                                               .amend = learn_engine_dir},
                                  .what = strcmp(op, "narrow") == 0 ? "reload" : op,
                                  .author = client,
                                  .done = on_edited});
    return REPLIES_LATER;
}

static int take_network(struct revision *revision)
{
    spec_copy(&revision->next, &revision->client->asked, SPEC_NETWORK);
    dns_route_settle(&revision->next);
    return 0;
}

static void on_network_changed(struct change *change, struct sandbox *sandbox, int err)
{
    if (err)
        client_fail(change->revision.client, err, &change->revision.error);
    else
        resolver_add(sandbox);
    resolver_sync(client_reply, change->revision.client);
}

int edits_network(struct client *client, struct error *error)
{
    const struct sandbox *sandbox = sandbox_by_id(client->asked.cgroup_id);

    if (!sandbox || sandbox->damage)
        return fail(error, -ENXIO, "the container is no longer confined, or is damaged");
    change_start(&(struct change){.revision = {.id = sandbox->config.id,
                                               .op = "network",
                                               .client = client,
                                               .amend = take_network},
                                  .done = on_network_changed});
    return REPLIES_LATER;
}
