/* Docker. */
#include <ctype.h>
#include <glob.h>
#include <sha2.h>

#include "base/bridge.h"
#include "base/file.h"
#include "base/resolv_conf.h"
#include "engines/adapter.h"
#include "engines/image.h"

static json_object *read_stored(const char *store, const char *id, const char *name)
{
    AUTO_FREE char *path = store ? xasprintf("%s%.*s/%s", store, CONTAINER_ID_LEN, id, name) : NULL;
    json_object *object = NULL;

    if (path)
        (void)json_read_file(path, ENGINE_FILE_MAX, &object);
    return object;
}

static char *home_of(const char *store, const char *bundle, const char *id)
{
    AUTO_FREE char *described = store ? xasprintf("%s%s/config.v2.json", store, id) : NULL;

    (void)bundle;
    return described && access(described, F_OK) == 0 ? xasprintf("%s%s", store, id) : NULL;
}

/* Its namespace in containerd tells too, should its files not be found. */
static bool has_made(const char *store, const char *bundle, const char *id)
{
    AUTO_FREE char *home = home_of(store, bundle, id);

    return home || strstr(bundle, ".task/moby");
}

static char *image_path(const char *store, json_object *described)
{
    const char *image_id = strchr(json_get_text(described, "Image") ?: "", ':');

    return xasprintf("%s../image/%s/imagedb/content/sha256/%s", store,
                     json_get_text(described, "Driver") ?: "", image_id ? image_id + 1 : "");
}

/* With containerd's image store, the bundle's link `work` leads into containerd's own root. */
static bool add_stored_image(const char *store, const char *bundle, const char *id,
                             json_object *configs)
{
    AUTO_JSON json_object *described = read_stored(store, id, "config.v2.json");
    AUTO_FREE char *path = image_path(store, described);
    AUTO_FREE char *blobs =
        xasprintf("%s/work/../../../io.containerd.content.v1.content/blobs", bundle);

    if (access(path, F_OK) < 0)
        return image_add_blobs(configs, blobs, json_get_text(described, "Image") ?: "");
    AUTO_JSON json_object *image = image_read_file(path);

    return image_add_config(configs, image);
}

static json_object *stored_variables(const char *store, const char *id)
{
    AUTO_JSON json_object *described = read_stored(store, id, "config.v2.json");
    json_object *config = json_get(described, "Config", json_type_object);

    return json_object_get(json_get(config, "Env", json_type_array)) ?: json_new_array();
}

/*
 * The classic builder's steps are ordinary containers. It starts each from an image's id, with no
 * log and no health check, and no Dockerfile can change any of the three.
 */
static bool is_build_step(const char *store, const char *bundle, const char *id)
{
    AUTO_FREE char *buildkits = xasprintf("/buildkit/executor/%s", id);
    AUTO_JSON json_object *described = read_stored(store, id, "config.v2.json");
    AUTO_JSON json_object *host_config = read_stored(store, id, "hostconfig.json");
    json_object *config = json_get(described, "Config", json_type_object);
    json_object *test =
        json_get(json_get(config, "Healthcheck", json_type_object), "Test", json_type_array);
    const char *log = json_get_text(json_get(host_config, "LogConfig", json_type_object), "Type");
    const char *image = json_get_text(config, "Image") ?: "";

    return text_ends_with(bundle, buildkits) ||
           (strcmp(log ?: "", "none") == 0 &&
            strcmp(json_text(json_at(test, 0)) ?: "", "NONE") == 0 &&
            (!*image || text_starts_with(image, "sha256:")));
}

static void list_stored(const char *store, const char *id, json_object *containers)
{
    AUTO_FREE char *pattern = xasprintf("%s%s", store, id ? id : "*");
    AUTO(globfree) glob_t homes = {0};

    (void)glob(pattern, GLOB_NOCHECK, NULL, &homes);
    for (size_t i = 0; i < homes.gl_pathc; i++) {
        const char *each = homes.gl_pathv[i] + strlen(store);
        AUTO_JSON json_object *described = read_stored(store, each, "config.v2.json");

        if (described)
            containers_add(containers, each, json_get_text(described, "Name"));
    }
}

/* With containerd's image store, the image is not among Docker's files. */
static void describe_stored_labels(const char *store, const char *id, struct spec *spec)
{
    AUTO_JSON json_object *described = read_stored(store, id, "config.v2.json");
    AUTO_JSON json_object *image = NULL;
    AUTO_FREE char *path = image_path(store, described);

    (void)json_read_file(path, ENGINE_FILE_MAX, &image);
    container_describe_labels(json_get(described, "Config", json_type_object),
                              image ? json_get(image, "config", json_type_object) : NULL, spec);
}

static void add_stored_hosts(const char *store, const char *id, struct hosts *hosts)
{
    AUTO_JSON json_object *host_config = read_stored(store, id, "hostconfig.json");

    container_add_extra_hosts(host_config, NULL, hosts);
}

/* Docker does not check a host name for line breaks, so a link must also lie on a bridge. */
static void mark_stored_hosts(const char *store, const char *id, struct hosts *hosts)
{
    AUTO_JSON json_object *host_config = read_stored(store, id, "hostconfig.json");
    json_object *extra = json_get(host_config, "ExtraHosts", json_type_array);
    AUTO_JSON json_object *is_gateway = json_new();
    AUTO(bridges_free) struct bridges bridges = {0};

    for (size_t i = 0; i < json_count(extra); i++) {
        AUTO_FREE char *name = xstrdup(json_text(json_at(extra, i)) ?: "");
        char *address = name;

        for (char *c = name; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        strsep(&address, ":=");
        json_set_flag(
            is_gateway, name,
            strcmp(address ?: "", "host-gateway") == 0 &&
                (!json_object_object_get(is_gateway, name) || json_get_flag(is_gateway, name)));
    }
    ARRAY_EACH (host, hosts)
        host->is_engines =
            json_object_object_get(is_gateway, host->name)
                ? json_get_flag(is_gateway, host->name)
                : host_config && bridge_place_of(&bridges, &host->addr) >= BRIDGE_MEMBER;
}

/* The container can write the file, but not the hash that Docker keeps beside it. */
static char *read_if_untouched(const char *path)
{
    AUTO_FREE char *hash_path = xasprintf("%s.hash", path);
    AUTO_FREE char *hash = NULL;
    AUTO_FREE char *text = NULL;
    char digest[SHA256_DIGEST_STRING_LENGTH];
    size_t len = 0;

    if (file_read(path, RESOLV_CONF_BYTES_MAX, &text, &len) ||
        file_read(hash_path, sizeof(digest) * 2, &hash, NULL))
        return NULL;
    return text_ends_with(hash, SHA256Data((const uint8_t *)text, len, digest)) ? TAKE(text) : NULL;
}

/* The file alone has what dockerd gives every container. */
static void describe(json_object *host_config, const char *path, struct spec *spec)
{
    static const char *const without_dns[] = {"default", "bridge", "host", "none"};
    static const char *const options[] = {"Dns", "DnsOptions", "DnsSearch"};
    const char *mode = json_get_text(host_config, "NetworkMode") ?: "default";
    AUTO_FREE char *text = path ? read_if_untouched(path) : NULL;
    AUTO(resolv_conf_free) struct resolv_conf conf = resolv_conf_parse(text);
    bool joins = container_joined(host_config) != NULL, has_dns = !joins;

    for (size_t i = 0; i < COUNT(without_dns); i++)
        has_dns &= strcmp(mode, without_dns[i]) != 0;
    spec_set(&spec->engine_dns, has_dns ? DOCKER_DNS : NULL);
    spec_set(&spec->nameservers, conf.nameservers);
    spec_set(&spec->search, text ? conf.search : NULL);
    container_add_dns_options(host_config, spec);
    /* Any of these could add a line to the file, and so could those of a container that it joins.
     */
    spec->has_engines_servers = host_config && !joins;
    for (size_t i = 0; i < COUNT(options); i++)
        spec->has_engines_servers &=
            !json_count(json_get(host_config, options[i], json_type_array));
}

static void describe_stored_dns(const char *store, const char *owner, const char *path, bool is_own,
                                struct spec *spec)
{
    AUTO_JSON json_object *host_config = read_stored(store, owner, "hostconfig.json");
    const char *joined = container_joined(host_config);
    AUTO_JSON json_object *owners = joined ? read_stored(store, joined, "hostconfig.json") : NULL;

    (void)is_own;
    describe(owners ?: host_config, path, spec);
}

static void describe_dns(const struct container *container, struct spec *spec)
{
    AUTO_CONTAINER struct container owner = CONTAINER_INIT;

    describe(container_network_config(container, &owner),
             json_get_text(container->inspected, "ResolvConfPath"), spec);
}

const struct adapter adapter_docker = {
    .name = "docker",
    .socket = "/var/run/docker.sock",
    .files_in = "/",
    .is_build_step = is_build_step,
    .home_of = home_of,
    .has_made = has_made,
    .add_stored_image = add_stored_image,
    .stored_variables = stored_variables,
    .mark_stored_hosts = mark_stored_hosts,
    .list_stored = list_stored,
    .describe_stored_labels = describe_stored_labels,
    .add_stored_hosts = add_stored_hosts,
    .describe_stored_dns = describe_stored_dns,
    .describe_dns = describe_dns,
};
