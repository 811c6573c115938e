#include "daemon/report/describe.h"

#include "base/file.h"
#include "base/paths.h"
#include "daemon/children/broker.h"
#include "daemon/host.h"
#include "daemon/report/events.h"
#include "daemon/sandbox/quarantine.h"
#include "daemon/settings.h"
#include "loader/maps.h"
#include "protocol/secrets.h"

static uint64_t count_refusals(const struct sandbox *sandbox)
{
    struct verdict_counts counts = kernel_tally(&postern.kernel, sandbox->config.id).counts;
    uint64_t sum = sandbox_dns_counters(sandbox)->lookups_refused + sandbox->requests_refused;

    for (int reason = 0; reason < REASON_COUNT; reason++)
        sum += reason == REASON_NO_LISTENER ? 0 : counts.verdicts[reason];
    return sum;
}

const char *describe_mode(const struct sandbox *sandbox)
{
    if (sandbox->is_quarantined)
        return "quarantined";
    if (ruleset_has(sandbox->rules.ruleset, TRAIT_UNRESTRICTED))
        return "unrestricted";
    return ruleset_has(sandbox->rules.ruleset, TRAIT_AUDIT) ? "audit" : "enforce";
}

json_object *describe_name(const struct sandbox *sandbox)
{
    json_object *named = json_new();

    json_set_text(named, "name", sandbox->spec.name);
    json_set_id(named, "id", sandbox->config.id);
    json_set_text(named, "container_id", sandbox->spec.container_id);
    json_set_text(named, "cgroup", sandbox->path);
    json_set_text(named, "home", sandbox->spec.engine_dir);
    json_set_text(named, "mode", describe_mode(sandbox));
    json_set_id(named, "ruleset", sandbox->rules.ruleset->serial);
    labels_put(named, "labels", &sandbox->spec.labels, false);
    labels_put(named, "own_labels", &sandbox->spec.labels, true);
    if (sandbox_is_hidden(sandbox))
        json_set_flag(named, "hidden", true);
    if (sandbox->spec.lacks_labels)
        json_set_flag(named, "lacks_labels", true);
    return named;
}

json_object *describe_summary(const struct sandbox *sandbox)
{
    const struct ruleset *ruleset = sandbox->rules.ruleset;
    const struct spec *spec = &sandbox->spec;
    json_object *summary = json_new();

    json_set_text(summary, "name", sandbox->spec.name);
    json_set_id(summary, "id", sandbox->config.id);
    json_set_text(summary, "kind", spec->kind ? spec->kind->name : "unknown");
    json_set_text(summary, "cgroup", sandbox->path);
    json_set_text(summary, "container_id", sandbox->spec.container_id);
    json_set_text(summary, "image", spec->image);
    labels_put(summary, "labels", &spec->labels, false);
    json_set_text(summary, "mode", describe_mode(sandbox));
    AUTO_FREE char *quarantine = quarantine_cause(sandbox);

    json_set_text(summary, "quarantine", quarantine);
    AUTO(texts_free) struct texts weaknesses = sandbox_weaknesses(sandbox);

    json_set_flag(summary, "weak", weaknesses.count > 0);
    json_object *weak = json_set(summary, "weak_reasons", json_new_array());

    ARRAY_EACH (reason, &weaknesses)
        json_push_text(weak, *reason);
    json_set_int(summary, "entries", ruleset->compiled->rule_count);
    json_set_int(summary, "grants", (int64_t)sandbox_dns_counters(sandbox)->grants);
    json_set_int(summary, "refused", (int64_t)count_refusals(sandbox));
    json_set_int(summary, "started", (int64_t)spec->started);
    json_set_text(summary, "damaged", sandbox->damage);
    return summary;
}

static json_object *describe_reasons(const __u64 *counts)
{
    json_object *reasons = json_new();

    for (int reason = 0; reason < REASON_COUNT; reason++)
        if (counts[reason])
            json_set_int(reasons, reason_name(reason), (int64_t)counts[reason]);
    return reasons;
}

static json_object *describe_counters(const struct sandbox *sandbox)
{
    const struct dns_sandbox_counters *dns = sandbox_dns_counters(sandbox);
    struct verdict_counts counts = kernel_tally(&postern.kernel, sandbox->config.id).counts;
    const struct {
        const char *key;
        uint64_t value;
    } plain[] = {
        {"aborted", sandbox->sweeping.aborted},
        {"broker_refused", sandbox->requests_refused},
        {"dns_cached", dns->queries[DNS_CACHED]},
        {"dns_forwarded", dns->queries[DNS_FORWARDED]},
        {"dns_refused", dns->queries[DNS_REFUSED]},
        {"dns_failed", dns->queries[DNS_FAILED]},
        {"dns_malformed", dns->queries[DNS_MALFORMED]},
        {"dns_over_rate", dns->over_rate},
        {"dns_over_new_names", dns->over_new_names},
        {"dns_over_pending", dns->over_pending},
        {"dns_tcp_closed", dns->tcp_closed},
        {"grants_evicted", dns->grants_evicted},
        {"grants_full", dns->grants_full},
        {"events_dropped", events_dropped(sandbox)},
    };
    json_object *counters = json_new();

    json_set(counters, "refused", describe_reasons(counts.verdicts));
    json_set(counters, "audited", describe_reasons(counts.audited));
    for (size_t i = 0; i < COUNT(plain); i++)
        json_set_int(counters, plain[i].key, (int64_t)plain[i].value);
    return counters;
}

/* It holds no value, handle or placeholder. */
static void describe_broker(const struct sandbox *sandbox, json_object *into)
{
    const struct spec *spec = &sandbox->spec;
    json_object *secrets = json_set(into, "secrets", json_new_array());

    json_set_text(into, "ca", spec->ca);
    json_set_text(into, "broker", broker_runs(sandbox) ? "running" : "idle");
    ARRAY_EACH (loan, &spec->loans) {
        AUTO(secret_free) struct secret secret = {0};
        json_object *item = json_push(secrets, json_new());

        json_set_text(item, "name", loan->name);
        json_set_flag(item, "removed",
                      secret_read(loan->name, &secret, &(struct error){""}) ||
                          !secret_is_lent(&secret, loan, spec));
    }
}

json_object *describe_in_full(const struct sandbox *sandbox, bool with_spec)
{
    json_object *full = spec_write(&sandbox->spec, SPEC_SOURCES, describe_summary(sandbox));

    if (sandbox->broker)
        describe_broker(sandbox, full);
    json_set_text(full, "policy_error", sandbox->following.error);
    json_set(full, "counters", describe_counters(sandbox));
    if (!with_spec || sandbox->damage)
        return full;
    json_object *spec = json_set(full, "spec", spec_write(&sandbox->spec, SPEC_STATE, json_new()));

    /* Readers get this too. */
    json_object_object_del(spec, "ca_key");
    json_object_object_del(spec, "loans");
    return full;
}

static void describe_settings(json_object *into)
{
    AUTO(config_free) struct config now;
    struct config started = postern.config;
    struct error error;

    json_set_text(into, "version", POSTERN_VERSION);
    json_set_int(into, "pid", getpid());
    json_set_text(into, "config_file", settings_path());
    if (settings_read(&now, &error)) {
        json_set_text(into, "config_error", error.text);
        return;
    }
    AUTO_FREE char *ceiling = now.ceiling ? file_absolute(now.ceiling) : NULL;
    json_object *stale = json_set(into, "needs_restart", json_new_array());

    json_set_text(into, "ceiling", ceiling);
    json_set_text(into, "namespace_ceilings", now.namespace_ceilings);
    json_set_text(into, "broker_ca_file", now.broker_ca_file);
    json_set_text(into, "build_file", config_build_file(&now));
    started.dns.max_sandboxes = postern.wanted_sandboxes;
    AUTO(texts_free) struct texts keys = config_needs_restart(&started, &now);

    ARRAY_EACH (key, &keys)
        json_push_text(stale, *key);
}

void describe_config(json_object *into)
{
    const struct endpoint *servers = host_upstreams()->at;
    json_object *upstreams = json_set(into, "upstreams", json_new_array());
    size_t count = host_upstreams()->count;
    char address[ADDR_TEXT_SIZE];

    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *scope =
            servers[i].scope_id ? xasprintf("%%%u", servers[i].scope_id) : xstrdup("");
        AUTO_FREE char *text =
            xasprintf(addr_is_v4(&servers[i].addr) ? "%s%s:%u" : "[%s%s]:%u",
                      addr_format(&servers[i].addr, address), scope, servers[i].port);

        json_push_text(upstreams, text);
    }
    describe_settings(into);
    json_set_int(into, "max_sandboxes", postern.config.dns.max_sandboxes);
    json_set_int(into, "wanted_sandboxes", postern.wanted_sandboxes);
    json_set_int(into, "descriptor_limit", (int64_t)postern.descriptor_limit);
}
