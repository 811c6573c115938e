#include "compiler/short_names.h"

#include "compiler/settings.h"
#include "policies/ceiling.h"
#include "policies/entry.h"

struct expanding {
    const struct policy *policy, *ceiling;
    const char *own_domain;
    struct policy expansions;
};

static void expand(struct expanding *with, const struct rule *short_name, const char *domain)
{
    AUTO_FREE char *text = xasprintf("%s.%s", short_name->name, domain);
    struct rule rule = *short_name;
    struct entry entry;
    struct error ignored;

    /* The engine's text gives a name and nothing more: no port, flag or pattern. */
    if (strpbrk(domain, ":/+*=") || entry_parse(text, strlen(text), &entry, &ignored) ||
        entry.rule.kind != RULE_NAME)
        return;
    bool is_bounded =
        with->ceiling && !rule.deny && !(with->own_domain && strcmp(domain, with->own_domain) == 0);

    rule.name = entry.name;
    rule.kind = policy_rule_kind(with->policy, &rule);
    /* A single label may lead to a private address, and so may this, if the ceiling agrees. */
    rule.allow_private = !rule.deny && !name_is_local(rule.name);
    if (is_bounded && !policy_covers(with->ceiling, &rule))
        rule.allow_private = false;
    if (!is_bounded || policy_covers(with->ceiling, &rule))
        policy_add(&with->expansions, &rule);
}

/* A Service's address is private, whatever the cluster's domain is called. */
static void add_services(struct expanding *with)
{
    const char *services = strstr(with->own_domain, ".svc.");

    for (size_t i = 0; services && i < with->policy->count; i++) {
        struct rule rule = with->policy->rules[i];

        if (rule.deny || rule.allow_private || !rule.name || name_is_local(rule.name) ||
            (!text_ends_with(rule.name, services) && strcmp(rule.name, services + 1) != 0))
            continue;
        rule.kind = policy_rule_kind(with->policy, &rule);
        rule.allow_private = true;
        rule.upload = rule.period_s = 0; /* the entry itself goes on counting */
        policy_add(&with->expansions, &rule);
    }
}

struct policy short_names_expand(const struct spec *spec, const struct policy *policy,
                                 const struct policy *ceiling)
{
    struct expanding with = {policy, ceiling, spec->own_domain, {0}};
    size_t count = 0;

    for (size_t i = 0; spec->search && i < policy->count; i++) {
        const struct rule *rule = &policy->rules[i];

        if (rule->kind != RULE_NAME || strchr(rule->name, '.') ||
            strcmp(rule->name, "localhost") == 0 || (!rule->deny && count++ >= SHORT_NAMES_MAX))
            continue;
        AUTO_FREE char *search = xstrdup(spec->search);
        char *rest = NULL, *domain = strtok_r(search, " ", &rest);

        for (size_t k = 0; domain && k < SEARCH_DOMAINS_MAX;
             k++, domain = strtok_r(NULL, " ", &rest))
            if (strcmp(domain, ".") != 0)
                expand(&with, rule, domain);
    }
    if (spec->pod_namespace && spec->own_domain)
        add_services(&with);
    policy_seal(&with.expansions);
    return with.expansions;
}

/* Whoever starts a build chooses its search list, so under `build-policy` the host's bounds it. */
static struct policy expand_as_host(const struct policy *policy)
{
    AUTO(resolv_conf_free) struct resolv_conf conf = settings_resolv_conf();

    return short_names_expand(&(struct spec){.search = conf.search}, policy, NULL);
}

struct policy short_names_within(const struct spec *spec, const struct policy *policy,
                                 const struct bounds *bounds)
{
    struct policy covered = bounds->has_build
                                ? expand_as_host(policy)
                                : short_names_expand(spec, policy, bounds_ceiling(bounds, 0));

    for (size_t i = !bounds->has_build; bounds_ceiling(bounds, i); i++) {
        AUTO_POLICY struct policy also =
            short_names_expand(spec, policy, bounds_ceiling(bounds, i));

        policy_intersect(&covered, &also);
    }
    return covered;
}
