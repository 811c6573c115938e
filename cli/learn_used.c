#include "cli/learn_used.h"

#include "cli/history.h"
#include "cli/live.h"
#include "policies/ceiling.h"
#include "policies/idle.h"
#include "policies/lessons.h"
#include "policies/requests.h"
#include "policies/suggest.h"

static void keep_latest(json_object *run, void *context)
{
    json_object **latest = context;

    if (*latest && strcmp(json_get_text(run, "time"), json_get_text(*latest, "time")) < 0)
        return;
    json_object_put(*latest);
    *latest = json_object_get(run);
}

/* That of the live sandbox, whose run it then is; else the one that the run ended with. */
static char *find_policy(const char *name, json_object **run)
{
    AUTO(live_free) struct live live = {0};
    char id[LOGFILE_RUN_SIZE], *text = NULL;

    if (live_fetch(name, &live, &(struct error){""}))
        return json_get_text(*run, "policy") ? xstrdup(json_get_text(*run, "policy")) : NULL;
    json_object *rules = json_get(live.shown, "rules", json_type_array);

    text_append(&text, "");
    for (size_t i = 0; i < json_count(rules); i++) {
        text_append(&text, json_text(json_at(rules, i)));
        text_append(&text, "\n");
    }
    if (strcmp(json_get_text(*run, "run") ?: "", logfile_run(json_get_id(live.shown, "id"), id)) !=
        0)
        json_object_put(TAKE(*run));
    return text;
}

/* Traffic does not tell which requests were made, so all of a brokered host's rules stay. */
static bool keep_for_broker(const struct log_event *event, const struct policy *had, bool *is_used,
                            struct policy *used)
{
    AUTO(host_rules_free)
    struct host_rules rules =
        host_rules_gather(had, event->name[0] ? event->name : NULL, &event->addr, event->port);
    bool is_by_requests = event->protocol == PROTOCOL_TCP &&
                          (rules.found & (FOUND_REQUESTS | FOUND_WHOLE)) == FOUND_REQUESTS;

    ARRAY_EACH (rule, &rules.rules) {
        if (!is_by_requests || (*rule)->deny)
            continue;
        policy_add(used, *rule);
        is_used[*rule - had->rules] = true;
    }
    return is_by_requests;
}

/* By name where an entry for names allowed it, with that entry's flags; else by address. */
static void add_used(json_object *row, const struct policy *had, bool *is_used, struct policy *used)
{
    struct log_event event;
    struct entry entry;

    logfile_get_event(row, &event);
    struct match by_address = policy_match_address(had, &event.addr, event.protocol, event.port);
    struct match match = suggest_takes_name(event.name)
                             ? policy_match_name(had, event.name, event.protocol, event.port)
                             : by_address;

    if (!suggest_takes_name(event.name) || (by_address.found & FOUND_ALLOW)) {
        event.name[0] = '\0';
        match = by_address;
    }
    if (!suggest_for_flow(&event, &entry) || keep_for_broker(&event, had, is_used, used))
        return;
    if (entry.rule.name) {
        entry.rule.allow_private =
            (match.found & FOUND_ALLOW ? match.found & FOUND_PRIVATE
                                       : addr_guard(&event.addr) == GUARD_PRIVATE) &&
            !name_is_local(event.name);
        entry.rule.unchecked |= (match.found & FOUND_UNCHECKED) != 0;
    }
    policy_add(used, &entry.rule);
    if (match.rule)
        is_used[match.rule - had->rules] = true;
}

static void print_policy(json_object *rows, const struct policy *had)
{
    AUTO_FREE bool *is_used = xcalloc(had->count, sizeof(bool));
    AUTO_POLICY struct policy used = {0};
    char text[RULE_TEXT_SIZE];

    for (size_t i = 0; i < json_count(rows); i++) {
        if (!json_get_text(json_at(rows, i), "address"))
            say("warning: it used more destinations than are kept, so entries are missing");
        else if (!json_get_flag(json_at(rows, i), "inbound"))
            add_used(json_at(rows, i), had, is_used, &used);
    }
    policy_seal(&used);
    AUTO_FREE char *remarks = lessons_apply(&used);

    for (const struct rule *rule = had->rules; rule && rule < had->rules + had->count; rule++) {
        struct rule kept = *rule;

        kept.kind = policy_rule_kind(had, rule);
        /* Traffic is counted for the hosts behind a proxy, and not for the proxy. */
        if (kept.is_total || kept.is_proxy || kept.kind == RULE_BROKER)
            policy_add(&used, &kept);
        else
            policy_add_restrictions(&used, had, &kept);
        is_used[rule - had->rules] |= kept.is_proxy;
    }
    idle_drop(&used);
    AUTO_FREE char *entries = policy_format(&used);

    printf("%s%s", entries, remarks ? remarks : "");
    for (size_t i = 0; had->rules && i < had->count; i++)
        if (!is_used[i] && !had->rules[i].deny && had->rules[i].kind >= RULE_ANY)
            printf("# %s  # never used\n", rule_format(&had->rules[i], text));
}

int learn_used(const char *name)
{
    AUTO_JSON json_object *run = NULL;
    AUTO_POLICY struct policy had = {0};
    struct error error;

    history_traffic(name, keep_latest, &run);
    AUTO_FREE char *text = find_policy(name, &run);

    if (!text && !run) {
        say("%s did not use the network, so the empty policy will do", name);
        return STATUS_OK;
    }
    if (!text || policy_load(&had, text, &error)) {
        say("the policy that %s had is not on record", name);
        return STATUS_FAILED;
    }
    print_policy(json_get(run, "rows", json_type_array), &had);
    return STATUS_OK;
}
