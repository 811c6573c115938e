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

int attach_container(const struct container *container, const struct spec *given,
                     struct error *error)
{
    AUTO_SPEC struct spec spec = {.kind = &kinds[KIND_ATTACH], .cgroup_id = container->cgroup_id};
    AUTO_JSON json_object *reply = NULL;

    spec_copy(&spec, given, SPEC_POLICY);
    spec_set(&spec.name, given->name ? given->name : container->name);
    spec_set(&spec.container_id, container->id);
    spec.is_again = given->is_again;
    spec.is_lost = given->is_lost;
    spec.consent = given->consent;
    spec.engine_dir = container_engine_dir(container);
    labels_describe(container, &spec);
    find_dns(container, &spec);
    find_hosts(container, &spec.hosts);
    find_weaknesses(container, &spec);
    AUTO_JSON json_object *request = control_request_for("attach", &spec);
    int err = control_call(request, container->netns, &reply, error);
    json_object *warnings = json_get(reply, "warnings", json_type_array);

    for (size_t i = 0; i < json_count(warnings); i++)
        say("warning: %s: %s", container->name, json_object_get_string(json_at(warnings, i)));
    return err;
}

int engine_attach(const char *name, struct spec *given, struct error *error)
{
    AUTO_CONTAINER struct container container = CONTAINER_INIT;

    if (engine_find(name, &container, error) || container_open(&container, error))
        return -ENXIO;
    spec_set(&given->engine_socket, container.socket);
    AUTO_FD int lock = record_lock(container.id, error);
    bool is_new = !record_exists(RECORD_ATTACHED, container.id);

    /* A new record comes first, since the daemon starts the watcher only if it finds one. An
     * older one must survive a refusal, such as that of a second attach. */
    if (lock < 0 || (is_new && record_write(RECORD_ATTACHED, container.id, given, error)))
        return -EIO;
    int err = attach_container(&container, given, error);

    if (err && is_new)
        record_remove(RECORD_ATTACHED, container.id, &(struct error){""});
    if (!err && !is_new && record_write(RECORD_ATTACHED, container.id, given, error))
        return fail(error, -EIO, "it is confined, but its next start will have an older policy: %s",
                    error->text);
    return err;
}
