#include "engines/labels.h"

#include "engines/adapter.h"
#include "engines/api.h"
#include "engines/find.h"
#include "protocol/control.h"

/* "sha256:ID" from Docker, and the id alone from Podman. */
static const char *image_id_of(json_object *inspected)
{
    const char *id = json_get_text(inspected, "Image") ?: "";

    id += text_starts_with(id, "sha256:") ? strlen("sha256:") : 0;
    return container_id_at(id) && !id[CONTAINER_ID_LEN] ? id : NULL;
}

static void describe(json_object *inspected, json_object *image, struct spec *spec)
{
    AUTO_JSON json_object *empty = json_new();
    bool is_known = image || !image_id_of(inspected);

    container_describe_labels(
        json_get(inspected, "Config", json_type_object),
        is_known ? json_get(image, "Config", json_type_object) ?: empty : NULL, spec);
}

void labels_describe(const struct container *container, struct spec *spec)
{
    json_object *labels = json_get(container->config, "Labels", json_type_object);
    const char *id = image_id_of(container->inspected);
    AUTO_FREE char *path = xasprintf("/images/%s/json", id ?: "");
    AUTO_JSON json_object *image = NULL;

    if (id && labels && json_object_object_length(labels) > 0)
        (void)api_get(container->socket, path, &image, &(struct error){""});
    describe(container->inspected, image, spec);
}

static bool describe_by_command(const struct adapter *adapter, const char *id,
                                const char *directory, struct spec *spec)
{
    AUTO_FREE char *store =
        directory && adapter->inspect_by_command ? adapter_store_of(directory) : NULL;
    AUTO_JSON json_object *inspected =
        store ? adapter->inspect_by_command(store, "container", id) : NULL;

    if (!inspected)
        return false;
    container_describe_labels(json_get(inspected, "Config", json_type_object), NULL, spec);
    if (spec->lacks_labels) {
        const char *image_id = image_id_of(inspected);
        AUTO_JSON json_object *image =
            image_id ? adapter->inspect_by_command(store, "image", image_id) : NULL;

        describe(inspected, image, spec);
    }
    return true;
}

int labels_complete(const char *container_id, const char *directory, uint64_t cgroup_id,
                    struct error *error)
{
    AUTO_CONTAINER struct container container = CONTAINER_INIT;
    AUTO_SPEC struct spec spec = {.cgroup_id = cgroup_id};
    bool is_described = false;

    for (const struct adapter *const *adapter = adapters; *adapter && !is_described; adapter++)
        is_described = describe_by_command(*adapter, container_id, directory, &spec);
    int err = is_described ? 0 : engine_find(container_id, &container, error);

    if (err)
        return err;
    if (!is_described)
        labels_describe(&container, &spec);
    AUTO_JSON json_object *request = control_request_for("labels", &spec);

    return control_call(request, -1, NULL, error);
}
