/* The rewrite of an OCI config: whatever is accepted must come out safe, and stay as it is. */
#include <assert.h>

#include "confine/capabilities.h"
#include "inspector/oci_rewrite.h"
#include "inspector/origin.h"
#include "runtime/hook.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int rewrite(json_object *config)
{
    struct oci_plan plan = {
        .stand_in = "/stand-in",
        .shared = {origin_shared_mount(config, "/bundle",
                                       &(struct spec){.kind = &kinds[KIND_POD], .container_id = ID},
                                       "/etc/hosts")},
    };
    struct error error;
    int err = oci_rewrite(config, &plan, &error);

    if (!err)
        hook_set(config, "/hook", &(struct spec){0}, false);
    return err;
}

static void assert_safe(json_object *config)
{
    json_object *process = json_get(config, "process", json_type_object);
    json_object *sets = must(json_get(process, "capabilities", json_type_object));
    const char *rest = NULL;
    json_object *mount = oci_mount_holding(config, OCI_POLICY_FILE, &rest);

    json_object_object_foreach (sets, name, list) {
        (void)name;
        for (size_t i = 0; i < json_count(list); i++)
            assert(capability_parse(json_text(json_at(list, i))) & CAPABILITIES_HARMLESS);
    }
    assert(strcmp(oci_variable(process, OCI_POLICY_VARIABLE), "*") == 0);
    assert(strcmp(oci_mount_source(mount), "/stand-in") == 0 && !oci_mount_is_writable(mount));
    assert(strcmp(oci_saved_sources(config), "[]") == 0);
    assert(oci_has_own_namespace(config, "pid") && oci_has_own_namespace(config, "mount"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_JSON json_object *config = json_parse((const char *)data, size);

    if (!config || rewrite(config))
        return 0;
    assert_safe(config);
    AUTO_FREE char *once = xstrdup(json_line(config));
    int err = rewrite(config);

    assert(err == 0 && strcmp(once, json_line(config)) == 0);
    return 0;
}
