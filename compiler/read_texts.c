#include "base/resolv_conf.h"
#include "compiler/read_operations.h"
#include "policies/ceiling.h"
#include "policies/source_texts.h"
#include "protocol/certificates.h"

int read_sources(struct task *task, struct error *error UNUSED)
{
    source_texts_parse(task->request, task->result);
    return 0;
}

int read_within(struct task *task, struct error *error)
{
    AUTO_POLICY struct policy before = {0};
    AUTO_POLICY struct policy after = {0};

    if (policy_load(&before, json_get_text(task->request, "before") ?: "", error) ||
        policy_load(&after, json_get_text(task->request, "after") ?: "", error))
        return -EINVAL;
    json_set_flag(task->result, "is_within",
                  before.bare_subtree == after.bare_subtree && policy_is_within(&after, &before));
    return 0;
}

int read_network(struct task *task, struct error *error UNUSED)
{
    AUTO(resolv_conf_free)
    struct resolv_conf conf = resolv_conf_parse(json_get_text(task->request, "resolv_conf"));
    AUTO(hosts_free) struct hosts hosts = {0};
    json_object *entries = json_set(task->result, "hosts", json_new_array());
    char address[ADDR_TEXT_SIZE];

    hosts_add_text(&hosts, json_get_text(task->request, "hosts") ?: HOSTS_LOCALHOST);
    ARRAY_EACH (host, &hosts) {
        json_object *entry = json_push(entries, json_new());

        json_set_text(entry, "name", host->name);
        json_set_text(entry, "address", addr_format(&host->addr, address));
    }
    json_set_text(task->result, "nameservers", conf.nameservers);
    json_set_text(task->result, "search", conf.search);
    return 0;
}

int read_certificates(struct task *task, struct error *error UNUSED)
{
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    FILE *found = must(open_memstream(&text, &len));
    size_t count = certificates_copy(json_get_text(task->request, "text") ?: "", found);

    json_set_text(task->result, "certificates", must(fclose(found) == 0 ? text : NULL));
    json_set_int(task->result, "count", (int64_t)count);
    return 0;
}
