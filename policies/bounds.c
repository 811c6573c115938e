#include "policies/bounds.h"

#include "base/paths.h"
#include "policies/ceiling.h"
#include "policies/limits.h"

void bounds_free(struct bounds *bounds)
{
    policy_free(&bounds->defaults);
    policy_free(&bounds->ceiling);
    policy_free(&bounds->build);
    policy_free(&bounds->of_namespace);
    free(TAKE(bounds->namespace));
    free(TAKE(bounds->warnings));
}

static struct policy_reader reader_for(const struct bounds *bounds)
{
    return (struct policy_reader){
        .max_entries = bounds->max_entries,
        .max_bytes = bounds->max_bytes,
        .include_dir = PATH_POLICIES,
    };
}

int bounds_read(struct bounds *bounds, const struct config *config, struct error *error)
{
    struct bounds read = {
        .has_ceiling = config->ceiling != NULL,
        .max_entries = config->max_policy_entries,
        .max_bytes = config->max_policy_bytes,
    };
    AUTO(policy_reader_free) struct policy_reader reader = reader_for(&read);

    if (config->defaults)
        policy_read_text(&reader, &read.defaults, "defaults", config->defaults,
                         strlen(config->defaults));
    if (config->ceiling)
        policy_read_file(&reader, &read.ceiling, config->ceiling);
    if (reader.errors) {
        bounds_free(&read);
        return fail(error, -EINVAL, "%.*s", (int)strlen(reader.errors) - 1, reader.errors);
    }
    policy_seal(&read.defaults);
    policy_seal(&read.ceiling);
    read.warnings = TAKE(reader.warnings);
    *bounds = read;
    return 0;
}

int bounds_read_build(struct bounds *bounds, const struct config *config, struct error *error)
{
    AUTO(policy_reader_free) struct policy_reader reader = reader_for(bounds);
    const char *value = config->build_policy;

    if (config_build_file(config))
        policy_read_file(&reader, &bounds->build, value);
    else if (value)
        policy_read_text(&reader, &bounds->build, "build-policy", value, strlen(value));
    if (reader.errors)
        return fail(error, -EINVAL, "%.*s", (int)strlen(reader.errors) - 1, reader.errors);
    policy_seal(&bounds->build);
    bounds->has_build = value != NULL;
    return 0;
}

int bounds_read_namespace(struct bounds *bounds, const char *namespace, const char *path,
                          struct error *error)
{
    AUTO(policy_reader_free) struct policy_reader reader = reader_for(bounds);

    policy_read_file(&reader, &bounds->of_namespace, path);
    if (reader.errors)
        return fail(error, -EINVAL, "%.*s", (int)strlen(reader.errors) - 1, reader.errors);
    policy_seal(&bounds->of_namespace);
    bounds->namespace = xstrdup(namespace);
    return 0;
}

const struct policy *bounds_ceiling(const struct bounds *bounds, size_t index)
{
    if (bounds->has_ceiling && index == 0)
        return &bounds->ceiling;
    return bounds->namespace && index == bounds->has_ceiling ? &bounds->of_namespace : NULL;
}

/* Each keeps the reach that it has in the ceiling, whose bare-names setting stays behind. */
static void add_denials(struct policy *policy, const struct policy *ceiling)
{
    for (size_t i = 0; i < ceiling->count; i++) {
        struct rule rule = ceiling->rules[i];

        rule.kind = policy_rule_kind(ceiling, &rule);
        policy_add_restrictions(policy, ceiling, &rule);
    }
}

int bounds_apply(const struct bounds *bounds, struct policy *policy, struct error *error)
{
    if (policy->count > bounds->max_entries)
        policy_seal(policy); /* duplicates do not count */
    if (policy->count > bounds->max_entries)
        return fail(error, -E2BIG, "the policy has more than %zu entries (max-policy-entries)",
                    bounds->max_entries);
    if (policy->source_bytes > bounds->max_bytes)
        return fail(error, -E2BIG, "the policy has more than %zu bytes (max-policy-bytes)",
                    bounds->max_bytes);
    /* Audit mode allows all that `*` does, and so bounds nothing but by its denials. */
    if (bounds->has_build && !bounds->build.audit &&
        policy_check_ceiling(policy, &bounds->build, error))
        return fail(error, -EPERM, "build-policy is a build step's ceiling: %s", error->text);
    policy_add_all(policy, &bounds->defaults);

    int r = bounds->has_ceiling ? policy_check_ceiling(policy, &bounds->ceiling, error) : 0;

    if (r < 0)
        return r;
    if (bounds->namespace && policy_check_ceiling(policy, &bounds->of_namespace, error))
        return fail(error, -EPERM, "in the namespace %s: %s", bounds->namespace, error->text);
    add_denials(policy, &bounds->ceiling);
    add_denials(policy, &bounds->of_namespace);
    add_denials(policy, &bounds->build);
    policy_seal(policy);
    r = limits_gather(policy, &(struct limits){0}, error);
    return r < 0 ? r : 0;
}
