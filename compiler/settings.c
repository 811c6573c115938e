#include "compiler/settings.h"

#include "base/paths.h"

void settings_free(struct settings *settings)
{
    bounds_free(&settings->bounds);
}

static int read_bounds(struct bounds *bounds, json_object *given, const struct spec *spec,
                       struct error *error)
{
    const char *namespace_ceiling = json_get_text(given, "namespace_ceiling");
    struct config config = {
        .defaults = (char *)json_get_text(given, "defaults"),
        .ceiling = (char *)json_get_text(given, "ceiling"),
        .build_policy = (char *)json_get_text(given, "build_policy"),
        .max_policy_entries = (uint32_t)json_get_int(given, "max_entries", 0),
        .max_policy_bytes = (uint32_t)json_get_int(given, "max_bytes", 0),
    };

    if (json_get_text(given, "error"))
        return fail(error, -EINVAL, "%s", json_get_text(given, "error"));
    int err = bounds_read(bounds, &config, error);

    if (!err && namespace_ceiling)
        err = bounds_read_namespace(bounds, spec->pod_namespace, namespace_ceiling, error);
    return !err && spec->kind->is_build ? bounds_read_build(bounds, &config, error) : err;
}

void settings_take(struct settings *settings, json_object *request, const struct spec *spec)
{
    json_object *given = json_get(request, "settings", json_type_object);

    settings->cluster_dns = json_get_text(given, "cluster_dns");
    settings->cluster_domain = json_get_text(given, "cluster_domain");
    settings->trusts_images = json_get_flag(given, "trusts_images");
    settings->err = read_bounds(&settings->bounds, given, spec, &settings->error);
}

int settings_check(const struct settings *settings, struct error *error)
{
    return settings->err ? fail(error, -EINVAL, "%s", settings->error.text) : 0;
}

struct resolv_conf settings_resolv_conf(void)
{
    AUTO_FREE char *text = NULL;

    (void)policy_file_reader(HOST_RESOLV_CONF, RESOLV_CONF_BYTES_MAX, &text, NULL);
    return resolv_conf_parse(text);
}
