/* The inspector's result: whatever root accepts gives the container nothing new of the host's. */
#include <assert.h>

#include "engines/oci.h"
#include "runtime/accept.h"

#define CONFIG                                                                                     \
    "{\"process\":{\"capabilities\":{\"bounding\":[\"CAP_KILL\",\"CAP_NET_RAW\"]}},\"mounts\":["   \
    "{\"source\":\"/usr/bin\",\"destination\":\"/work\",\"options\":[\"rbind\",\"ro\"]}]}"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_JSON json_object *result = json_parse((const char *)data, size);
    AUTO(bundle_free)
    struct bundle bundle = {
        .id = "job", .path = xstrdup("/bundle"), .config = json_parse(CONFIG, strlen(CONFIG))};

    if (accept_container(&bundle, result, &(struct error){""}))
        return 0;
    json_object *mounts = json_get(bundle.config, "mounts", json_type_array);
    json_object *process = json_get(bundle.config, "process", json_type_object);
    json_object *sets = must(json_get(process, "capabilities", json_type_object));

    assert(json_count(mounts) > 0 && !json_object_object_get(bundle.config, "hooks"));
    for (size_t i = 0; i < json_count(mounts); i++) {
        const char *source = oci_mount_source(json_at(mounts, i));

        assert(text_starts_with(source, "/usr/bin") && !strstr(source, "/.."));
        assert(!oci_mount_is_writable(json_at(mounts, i)));
    }
    json_object_object_foreach (sets, set, names) {
        for (size_t i = 0; i < json_count(names); i++)
            assert(strcmp(set, "bounding") == 0 && json_is_text(json_at(names, i), "CAP_KILL"));
    }
    assert(strcmp(bundle.spec.container_id, "job") == 0 && !bundle.spec.cgroup_id &&
           !bundle.spec.info);
    ARRAY_EACH (source, &bundle.spec.sources)
        assert(!source->file);
    return 0;
}
