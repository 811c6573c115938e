#include "engines/stores.h"

#include "engines/oci.h"

bool container_id_at(const char *text)
{
    return strspn(text, "0123456789abcdef") == CONTAINER_ID_LEN;
}

const char *stores_id_in(const char *path)
{
    const char *id = NULL;

    for (const char *at = path; at && (at = strstr(at, "containers/"));) {
        at += strlen("containers/");
        if (container_id_at(at) && at[CONTAINER_ID_LEN] == '/')
            id = at;
    }
    return id;
}

/* It is found by way of any container's file, or else above the root. */
char *stores_find(json_object *config, const char *id)
{
    static const char *const mounted[] = {"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"};

    for (size_t i = 0; i < COUNT(mounted); i++) {
        const char *rest = "";
        const char *source = oci_mount_source(oci_mount_holding(config, mounted[i], &rest));

        if (!*rest && stores_id_in(source))
            return must(strndup(source, (size_t)(stores_id_in(source) - source)));
    }
    for (const char *root = oci_root(config), *end = root; (end = strchr(end, '/')); end++) {
        AUTO_FREE char *directory = xasprintf("%.*s/containers/%s", (int)(end - root), root, id);

        if (container_id_at(id) && access(directory, F_OK) == 0)
            return must(strndup(directory, strlen(directory) - strlen(id)));
    }
    return NULL;
}

json_object *stores_read(const char *store, const char *id, const char *name)
{
    AUTO_FREE char *path = store ? xasprintf("%s%.*s/%s", store, CONTAINER_ID_LEN, id, name) : NULL;
    json_object *object = NULL;

    if (path)
        (void)json_read_file(path, ENGINE_FILE_MAX, &object);
    return object;
}

char *stores_dockers_directory(const char *store, const char *bundle UNUSED, const char *id)
{
    AUTO_FREE char *described = store ? xasprintf("%s%s/config.v2.json", store, id) : NULL;

    return described && access(described, F_OK) == 0 ? xasprintf("%s%s", store, id) : NULL;
}

/* Not `store`: the files that it mounts are under /run, and go with a reboot. */
char *stores_podmans_directory(const char *store UNUSED, const char *bundle, const char *id)
{
    AUTO_FREE char *ending = xasprintf("/%s/userdata", id);

    return text_ends_with(bundle, ending)
               ? must(strndup(bundle, strlen(bundle) - strlen("/userdata")))
               : NULL;
}

char *stores_directory(const char *store, const char *bundle, const char *id)
{
    return stores_dockers_directory(store, bundle, id)
               ?: stores_podmans_directory(store, bundle, id);
}

/* It names a step after the directory that it made for it. */
bool stores_is_buildahs_step(const char *bundle, const char *id)
{
    return text_starts_with(id, "buildah-buildah") &&
           strcmp(id + strlen("buildah-"), basename(bundle)) == 0;
}

/*
 * The steps of Docker's classic builder are ordinary containers. It starts each from an image's id,
 * with no log and no health check.
 */
bool stores_is_build_step(const char *store, const char *bundle, const char *id)
{
    AUTO_FREE char *buildkits = xasprintf("/buildkit/executor/%s", id);
    AUTO_JSON json_object *described = stores_read(store, id, "config.v2.json");
    AUTO_JSON json_object *host_config = stores_read(store, id, "hostconfig.json");
    json_object *config = json_get(described, "Config", json_type_object);
    json_object *test =
        json_get(json_get(config, "Healthcheck", json_type_object), "Test", json_type_array);
    const char *log = json_get_text(json_get(host_config, "LogConfig", json_type_object), "Type");
    const char *image = json_get_text(config, "Image") ?: "";

    return text_ends_with(bundle, buildkits) || stores_is_buildahs_step(bundle, id) ||
           (strcmp(log ?: "", "none") == 0 && json_is_text(json_at(test, 0), "NONE") &&
            (!*image || text_starts_with(image, "sha256:")));
}
