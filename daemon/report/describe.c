#include "daemon/report/describe.h"

#include "base/file.h"
#include "base/paths.h"
#include "daemon/host.h"
#include "daemon/jobs.h"
#include "daemon/report/describe_broker.h"
#include "daemon/report/events.h"
#include "daemon/sandbox/compose.h"
#include "daemon/sandbox/kept.h"
#include "daemon/sandbox/meters.h"
#include "daemon/sandbox/pod_bounds.h"
#include "daemon/settings.h"
#include "loader/maps.h"
#include "policies/judge.h"

static uint64_t count_refusals(const struct sandbox *sandbox)
{
    struct verdict_counts counts = kernel_tally(&postern.kernel, sandbox->config.id).counts;
    uint64_t sum = sandbox_dns_counters(sandbox)->lookups_refused + sandbox->requests_refused;

    for (int reason = 0; reason < REASON_COUNT; reason++)
        sum += reason == REASON_NO_LISTENER ? 0 : counts.verdicts[reason];
    return sum;
}

json_object *describe_name(const struct sandbox *sandbox)
{
    json_object *named = json_new();

    json_set_text(named, "name", sandbox->spec.name);
    json_set_id(named, "id", sandbox->config.id);
    json_set_text(named, "container_id", sandbox->spec.container_id);
    json_set_text(named, "cgroup", sandbox->path);
    json_set_text(named, "home", sandbox->spec.home);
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
    const struct policy *policy = &sandbox->ruleset->policy;
    const struct spec *spec = &sandbox->spec;
    json_object *summary = json_new();

    json_set_text(summary, "name", sandbox->spec.name);
    json_set_id(summary, "id", sandbox->config.id);
    json_set_text(summary, "kind", spec->kind ? spec->kind->name : "unknown");
    json_set_text(summary, "cgroup", sandbox->path);
    json_set_text(summary, "container_id", sandbox->spec.container_id);
    json_set_text(summary, "image", spec->image);
    labels_put(summary, "labels", &spec->labels, false);
    json_set_text(summary, "mode",
                  policy->unrestricted ? "unrestricted"
                  : policy->audit      ? "audit"
                                       : "enforce");
    AUTO(texts_free) struct texts weaknesses = sandbox_weaknesses(sandbox);

    json_set_flag(summary, "weak", weaknesses.count > 0);
    json_object *weak = json_set(summary, "weak_reasons", json_new_array());

    ARRAY_EACH (reason, &weaknesses)
        json_push_text(weak, *reason);
    json_set_int(summary, "entries", (int64_t)policy->count);
    json_set_int(summary, "grants", (int64_t)sandbox_dns_counters(sandbox)->grants);
    json_set_int(summary, "refused", (int64_t)count_refusals(sandbox));
    json_set_int(summary, "started", (int64_t)spec->started);
    json_set_text(summary, "damaged", sandbox->damage);
    return summary;
}

struct grant_listing {
    const struct sandbox *sandbox;
    json_object *list;
};

/* Lists those that can admit a new connection: not expired, and for a name that is still listed. */
static void list_grant(const void *raw_key, const void *value, void *arg)
{
    const struct grant_listing *listing = arg;
    const struct sandbox *sandbox = listing->sandbox;
    const struct policy *policy = &sandbox->ruleset->policy;
    const struct grant_key *key = raw_key;
    const struct grant_slot *slots = ((const struct grant *)value)->slots;
    char address[ADDR_TEXT_SIZE], text[NAME_LEN_MAX + 1], chain[CHAIN_SIZE];
    uint64_t owner = key->owner & OWNER_RULESET ? sandbox->config.ruleset : sandbox->config.id;
    uint64_t page = (key->owner ^ owner) >> GRANT_PAGE_SHIFT;

    if (page >= GRANT_PAGES || key->owner != grant_page_owner(owner, page))
        return;
    for (const struct grant_slot *slot = slots; slot < slots + GRANT_SLOTS && slot->name_id;
         slot++) {
        int64_t left = (int64_t)slot->expires_s - (int64_t)(boot_ns() / NS_PER_S);

        if (left <= 0 || !kernel_read_chain(&postern.kernel, owner, slot->name_id, chain) ||
            policy_judge_name(policy, chain, 0, 0).verdict.action == ACTION_REFUSE)
            continue;
        chain_next(chain, text);
        json_object *grant = json_push(listing->list, json_new());
        AUTO_FREE char *escaped = text_escape(text, strlen(text));

        json_set_text(grant, "address", addr_format(&key->addr, address));
        json_set_text(grant, "name", escaped);
        if (!(key->owner & OWNER_RULESET))
            json_set_int(grant, "expires_in", left);
    }
}

static int compare_grants(const void *left, const void *right)
{
    json_object *a = *(json_object *const *)left, *b = *(json_object *const *)right;
    int order = strcmp(json_get_text(a, "name"), json_get_text(b, "name"));

    return order ? order : strverscmp(json_get_text(a, "address"), json_get_text(b, "address"));
}

/* A name may be in several slots, and in the hosts file too. It is shown where it lasts longest. */
static void drop_repeated_grants(json_object *sorted)
{
    for (size_t i = json_object_array_length(sorted); i-- > 1;) {
        json_object *a = json_object_array_get_idx(sorted, i - 1);
        json_object *b = json_object_array_get_idx(sorted, i);
        bool first_lasts_longer =
            json_get_int(a, "expires_in", INT64_MAX) > json_get_int(b, "expires_in", INT64_MAX);

        if (compare_grants(&a, &b) == 0)
            json_object_array_del_idx(sorted, first_lasts_longer ? i : i - 1, 1);
    }
}

static json_object *describe_grants(const struct sandbox *sandbox)
{
    struct grant_listing listing = {sandbox, json_new_array()};

    kernel_each_entry(postern.kernel.grants, sizeof(struct grant_key), sizeof(struct grant),
                      list_grant, &listing);
    json_object_array_sort(listing.list, compare_grants);
    drop_repeated_grants(listing.list);
    return listing.list;
}

static json_object *describe_edits(const struct spec *spec)
{
    json_object *edits = json_new_array();
    AUTO_FREE char *lines = xstrdup(spec->removed ? spec->removed : "");
    uint64_t now = boot_ns();

    for (char *rest = lines; rest && *rest;) {
        json_object *edit = json_push(edits, json_new());
        const char *entry = strsep(&rest, "\n");

        json_set_text(edit, "revoke", entry);
        if (spec->kind->is_container && kept_removal(entry))
            json_set_flag(edit, "kept", true);
    }
    ARRAY_EACH (added, &spec->added) {
        uint64_t deadline = added->deadline_ns;

        if (deadline && deadline <= now)
            continue;
        json_object *edit = json_push(edits, json_new());

        json_set_text(edit, "allow", added->entry);
        if (spec->kind->is_container && kept_addition(added))
            json_set_flag(edit, "kept", true);
        if (deadline)
            json_set_int(edit, "expires_in", (int64_t)((deadline - now + NS_PER_S - 1) / NS_PER_S));
    }
    return edits;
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
        {"aborted", sandbox->aborted},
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

static void add_lines(json_object *to, const char *key, const char *text)
{
    json_object *list = text ? json_set(to, key, json_new_array()) : NULL;
    AUTO_FREE char *lines = text ? xstrdup(text) : NULL;

    for (char *rest = lines; rest && *rest;)
        json_push_text(list, strsep(&rest, "\n"));
}

static void describe_override(const struct spec *spec, json_object *full)
{
    json_object *override = spec->own_policy ? json_set(full, "override", json_new()) : NULL;

    if (!override)
        return;
    add_lines(override, "own_rules", spec->own_policy);
    json_set_flag(override, "kept", spec->is_kept);
    json_set_flag(override, "within_own", spec->is_cut);
}

struct listing {
    const struct sandbox *sandbox;
    bool with_grants;
    json_object *full, *grants;
};

static int list_rules_and_grants(void *arg, struct error *error UNUSED)
{
    struct listing *listing = arg;

    add_lines(listing->full, "rules", listing->sandbox->ruleset->text ?: "");
    listing->grants = listing->with_grants ? describe_grants(listing->sandbox) : NULL;
    return 0;
}

json_object *describe_in_full(const struct sandbox *sandbox, bool with_grants)
{
    json_object *full = describe_summary(sandbox);
    struct listing listing = {sandbox, with_grants, full, NULL};

    job_await(list_rules_and_grants, &listing, NULL);
    spec_write(&sandbox->spec, SPEC_SOURCES, full);
    json_set(full, "edits", describe_edits(&sandbox->spec));
    describe_override(&sandbox->spec, full);
    if (sandbox->ruleset->policy.has_limits)
        json_set(full, "limits", meters_describe(sandbox));
    describe_broker(sandbox, full);
    AUTO_FREE char *warnings = pod_bounds_warnings(&sandbox->spec);

    add_lines(full, "policy_warnings", warnings);
    json_set_text(full, "policy_error", sandbox->policy_error);
    if (with_grants)
        json_set(full, "grants", listing.grants);
    json_set(full, "counters", describe_counters(sandbox));
    return full;
}

void describe_spec(const struct sandbox *sandbox, json_object *into)
{
    AUTO_SPEC struct spec checked = {0};
    struct error error;
    json_object *spec = json_set(into, "spec", spec_write(&sandbox->spec, SPEC_STATE, json_new()));

    /* Readers get this too. */
    json_object_object_del(spec, "ca_key");
    json_object_object_del(spec, "loans");
    spec_copy(&checked, &sandbox->spec, SPEC_STATE);
    if (compose_check_apart(&checked, &error))
        json_set_text(into, "out_of_bounds", error.text);
    else
        json_set_flag(into, "bounds_changed", strcmp(checked.bounds, sandbox->spec.bounds) != 0);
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
    struct endpoint servers[LINK_UPSTREAMS_MAX];
    json_object *upstreams = json_set(into, "upstreams", json_new_array());
    size_t count = host_upstreams(servers);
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
