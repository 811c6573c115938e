#include "engines/attach.h"

#include "engines/adapter.h"
#include "engines/facts.h"
#include "engines/find.h"
#include "engines/labels.h"
#include "protocol/control.h"
#include "protocol/records.h"

/* From the engine's API alone: the workload has run, and may have written its hosts file. */
static void find_hosts(const struct container *container, struct hosts *hosts)
{
    AUTO_CONTAINER struct container owner = CONTAINER_INIT;
    json_object *of_network = container_network_config(container, &owner);

    if (container_namespace(container, "net") == NAMESPACE_HOSTS)
        hosts_add_own(hosts);
    else
        hosts_add_text(hosts, HOSTS_LOCALHOST);
    container_add_extra_hosts(container->host_config, container->socket, hosts);
    if (of_network != container->host_config)
        container_add_extra_hosts(of_network, owner.socket, hosts);
}

static void find_dns(const struct container *container, struct spec *spec)
{
    const char *id = NULL;
    const struct adapter *adapter =
        adapter_of_file(json_get_text(container->inspected, "ResolvConfPath"), &id)
            ?: adapter_of_socket(container->socket); /* where the file is a mount of its own */

    if (adapter->describe_dns)
        adapter->describe_dns(container, spec);
}

static void find_weaknesses(const struct container *container, struct spec *spec)
{
    AUTO(facts_free) struct facts facts = {0};
    struct holdings held = holdings_of_cgroup(container->cgroup, container->netns);
    struct engines_word word = container_engines_word(container);

    container_facts(container, spec, &facts);
    attachable_judge_container(&facts, &held, &word, spec);
}

int attach_review(const struct container *container, const struct spec *record, struct error *error)
{
    AUTO_SPEC struct spec spec = {0};

    if (container) {
        spec = (struct spec){.kind = &kinds[KIND_ATTACH], .cgroup_id = container->cgroup_id};
        spec_copy(&spec, record, SPEC_SOURCES);
        find_weaknesses(container, &spec);
    }
    AUTO_JSON json_object *request = control_request_for("review", &spec);

    return control_call(request, -1, NULL, error);
}

int attach_send(struct spec *spec, const struct spec *given, const char *name, int netns,
                struct error *error)
{
    AUTO_JSON json_object *reply = NULL;

    spec_copy(spec, given, SPEC_POLICY);
    spec_set(&spec->name, given->name ?: name);
    spec->is_again = given->is_again;
    spec->is_lost = given->is_lost;
    spec->consent = given->consent;
    AUTO_JSON json_object *request = control_request_for("attach", spec);
    int err = control_call(request, netns, &reply, error);
    json_object *warnings = json_get(reply, "warnings", json_type_array);

    for (size_t i = 0; i < json_count(warnings); i++)
        say("warning: %s: %s", spec->name, json_object_get_string(json_at(warnings, i)));
    return err;
}

static int attach_container(const void *subject, const struct spec *given, struct error *error)
{
    const struct container *container = subject;
    AUTO_SPEC struct spec spec = {.kind = &kinds[KIND_ATTACH], .cgroup_id = container->cgroup_id};

    spec_copy(&spec, given, SPEC_SOURCES);
    spec_set(&spec.container_id, container->id);
    spec.engine_dir = container_engine_dir(container);
    labels_describe(container, &spec);
    find_dns(container, &spec);
    find_hosts(container, &spec.hosts);
    find_weaknesses(container, &spec);
    return attach_send(&spec, given, container->name, container->netns, error);
}

struct attachable attachable_of(const struct container *container)
{
    return (struct attachable){container->id, container->name, container, attach_container};
}

int attach_and_record(const struct attachable *it, const struct spec *given, struct error *error)
{
    AUTO_FD int lock = record_lock(it->id, error);
    bool is_new = !record_exists(RECORD_ATTACHED, it->id);

    /* A new record comes first, since the daemon starts the watcher only if it finds one. An
     * older one must survive a refusal, such as that of a second attach. */
    if (lock < 0 || (is_new && record_write(RECORD_ATTACHED, it->id, given, error)))
        return -EIO;
    int err = it->attach(it->subject, given, error);

    if (err && is_new)
        record_remove(RECORD_ATTACHED, it->id, &(struct error){""});
    if (!err && !is_new && record_write(RECORD_ATTACHED, it->id, given, error))
        return fail(error, -EIO, "it is confined, but its next start will have an older policy: %s",
                    error->text);
    return err;
}

int attach_again(const struct attachable *it, struct error *error)
{
    AUTO_SPEC struct spec record = {0};

    /* Only now: for as long as its last sandbox stood, `reload` or `detach` could change this. */
    if (record_read(RECORD_ATTACHED, it->id, &record, error) == -ENOENT)
        return 0;
    record.is_again = true;
    if (!record.engine_socket)
        fail(error, -EBADMSG, "its record is damaged");
    else if (it->attach(it->subject, &record, error) == 0)
        return 0;
    struct error first = *error;
    struct spec nothing = {.policy = (char[]){""}, .is_again = true, .is_lost = true};

    if (it->attach(it->subject, &nothing, error))
        return -ECOMM;
    say("%s restarted, and is denied everything until `postern update`: %s", it->name, first.text);
    return 0;
}

int engine_attach(const char *name, struct spec *given, struct error *error)
{
    AUTO_CONTAINER struct container container = CONTAINER_INIT;

    if (engine_find(name, &container, error) || container_open(&container, error))
        return -ENXIO;
    struct attachable it = attachable_of(&container);

    spec_set(&given->engine_socket, container.socket);
    return attach_and_record(&it, given, error);
}
