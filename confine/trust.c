#include "confine/trust.h"

#include "base/config.h"
#include "protocol/certificates.h"
#include "protocol/control.h"
#include "protocol/info.h"

#define FILES_NAMED_MAX 32

const struct trust_variable trust_variables[] = {
    {"NODE_EXTRA_CA_CERTS", true},
    {"DENO_CERT", true},
    {"SSL_CERT_FILE", false},
    {"CURL_CA_BUNDLE", false},
    {"REQUESTS_CA_BUNDLE", false},
    {"PIP_CERT", false},
    {"GIT_SSL_CAINFO", false},
    {"AWS_CA_BUNDLE", false},
    {"CARGO_HTTP_CAINFO", false},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", false},
    {0},
};

int trust_is_wanted(const struct spec *spec, bool *is_wanted, struct error *error)
{
    AUTO_JSON json_object *request = control_request_for("plan", spec);
    AUTO_JSON json_object *reply = NULL;
    int err = control_call(request, -1, &reply, error);

    *is_wanted = json_get_flag(reply, "wants_broker");
    return err;
}

char *trust_point(const struct trust_variable *variable, const char *before, const char *info,
                  struct spec *spec)
{
    bool has_own = before && *before && !text_starts_with(before, info);

    if (has_own && !texts_has(&spec->certificates, before) &&
        spec->certificates.count < FILES_NAMED_MAX)
        ARRAY_ADD(&spec->certificates, xstrdup(before));
    return xasprintf("%s/%s", info,
                     variable->adds && !(before && *before) ? INFO_CA : INFO_CA_BUNDLE);
}

/* A host that the operator's own authority vouches for may also be reached with no broker. */
static void copy_operators_roots(FILE *to)
{
    AUTO(config_free) struct config config;

    config_init(&config);
    if (config_read(&config, NULL, &(struct error){""}) == 0)
        certificates_copy_file(config.broker_ca_file, to);
}

char *trust_make_bundle(const struct spec *spec, trust_copier *copy, void *context)
{
    AUTO_FREE char *directory = info_path(spec);
    AUTO_FREE char *ca = xasprintf("%s/" INFO_CA, directory ?: "");
    char *text = NULL;
    size_t len = 0, roots = 0;

    if (!directory || !spec->trusts_broker)
        return NULL;
    FILE *bundle = must(open_memstream(&text, &len));

    certificates_copy_file(ca, bundle);
    for (const char *const *file = root_files; roots == 0 && *file; file++)
        roots = copy(context, *file, bundle);
    /* Its clients may bring roots of their own, which the variables now replace. */
    if (roots == 0)
        certificates_copy_hosts(bundle);
    copy_operators_roots(bundle);
    ARRAY_EACH (file, &spec->certificates)
        if (ftell(bundle) < CERTIFICATES_BYTES_MAX)
            copy(context, *file, bundle);
    return must(fclose(bundle) == 0 ? text : NULL);
}
