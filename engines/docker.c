/* Docker. */
#include <ctype.h>
#include <glob.h>
#include <sha2.h>

#include "base/file.h"
#include "engines/adapter.h"

/* Its namespace in containerd tells too, should its files not be found. */
static bool has_made(const char *store, const char *bundle, const char *id)
{
    AUTO_FREE char *directory = stores_dockers_directory(store, bundle, id);

    return directory || strstr(bundle, ".task/moby");
}

/* With containerd's image store, the bundle's link `work` leads into containerd's own root. */
static void name_stored_image(const char *store, const char *bundle, const char *id,
                              json_object *request)
{
    AUTO_JSON json_object *described = stores_read(store, id, "config.v2.json");
    const char *digest = json_get_text(described, "Image") ?: "", *colon = strchr(digest, ':');
    AUTO_FREE char *path =
        xasprintf("%s../image/%s/imagedb/content/sha256/%s", store,
                  json_get_text(described, "Driver") ?: "", colon ? colon + 1 : "");
    AUTO_FREE char *blobs =
        xasprintf("%s/work/../../../io.containerd.content.v1.content/blobs/", bundle);

    if (access(path, F_OK) == 0) {
        json_set_text(request, "image", path);
    } else {
        json_set_text(request, "directory", blobs);
        json_set_text(request, "digest", digest);
    }
}

static json_object *stored_config(const char *store, const char *id)
{
    AUTO_JSON json_object *described = stores_read(store, id, "config.v2.json");

    return json_object_get(json_get(described, "Config", json_type_object));
}

static void list_stored(const char *store, const char *id, json_object *containers)
{
    AUTO_FREE char *pattern = xasprintf("%s%s", store, id ? id : "*");
    AUTO(globfree) glob_t directories = {0};

    (void)glob(pattern, GLOB_NOCHECK, NULL, &directories);
    for (size_t i = 0; i < directories.gl_pathc; i++) {
        const char *each = directories.gl_pathv[i] + strlen(store);
        AUTO_JSON json_object *described = stores_read(store, each, "config.v2.json");

        if (described)
            containers_add(containers, each, json_get_text(described, "Name"));
    }
}

static void add_stored_hosts(const char *store, const char *id, struct hosts *hosts)
{
    AUTO_JSON json_object *host_config = stores_read(store, id, "hostconfig.json");

    container_add_extra_hosts(host_config, NULL, hosts);
}

/* Docker does not check a host name for line breaks, so a link must also lie on a bridge. */
static void mark_stored_hosts(const char *store, const char *id, struct bridges *bridges,
                              struct hosts *hosts)
{
    AUTO_JSON json_object *host_config = stores_read(store, id, "hostconfig.json");
    json_object *extra = json_get(host_config, "ExtraHosts", json_type_array);
    AUTO_JSON json_object *is_gateway = json_new();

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
                : host_config && bridge_place_of(bridges, &host->addr) >= BRIDGE_MEMBER;
}

/* The container can write the file, but not the hash that Docker keeps beside it. */
static char *read_resolv_conf(const char *path, bool is_fresh UNUSED)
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
static void describe(json_object *host_config, const struct resolv_conf *conf, struct spec *spec)
{
    static const char *const without_dns[] = {"default", "bridge", "host", "none"};
    static const char *const options[] = {"Dns", "DnsOptions", "DnsSearch"};
    const char *mode = json_get_text(host_config, "NetworkMode") ?: "default";
    bool joins = container_joined(host_config) != NULL, has_dns = !joins;

    for (size_t i = 0; i < COUNT(without_dns); i++)
        has_dns &= strcmp(mode, without_dns[i]) != 0;
    spec_set(&spec->engine_dns, has_dns ? DOCKER_DNS : NULL);
    spec_set(&spec->nameservers, conf ? conf->nameservers : "");
    spec_set(&spec->search, conf ? conf->search : NULL);
    container_add_dns_options(host_config, spec);
    /* Any of these could add a line to the file, and so could those of a container that it joins.
     */
    spec->has_engines_servers = host_config && !joins;
    for (size_t i = 0; i < COUNT(options); i++)
        spec->has_engines_servers &=
            !json_count(json_get(host_config, options[i], json_type_array));
}

static void describe_stored_dns(const char *store, const char *owner,
                                const struct resolv_conf *conf, struct bridges *bridges UNUSED,
                                struct spec *spec)
{
    AUTO_JSON json_object *host_config = stores_read(store, owner, "hostconfig.json");
    const char *joined = container_joined(host_config);
    AUTO_JSON json_object *owners = joined ? stores_read(store, joined, "hostconfig.json") : NULL;

    describe(owners ?: host_config, conf, spec);
}

static void describe_dns(const struct container *container, struct spec *spec)
{
    AUTO_CONTAINER struct container owner = CONTAINER_INIT;
    const char *path = json_get_text(container->inspected, "ResolvConfPath");
    AUTO_FREE char *text = path ? read_resolv_conf(path, false) : NULL;
    AUTO(resolv_conf_free) struct resolv_conf conf = resolv_conf_parse(text);

    describe(container_network_config(container, &owner), text ? &conf : NULL, spec);
}

const struct adapter adapter_docker = {
    .name = "docker",
    .socket = "/var/run/docker.sock",
    .files_in = "/",
    .directory_of = stores_dockers_directory,
    .has_made = has_made,
    .name_stored_image = name_stored_image,
    .stored_config = stored_config,
    .mark_stored_hosts = mark_stored_hosts,
    .list_stored = list_stored,
    .read_resolv_conf = read_resolv_conf,
    .add_stored_hosts = add_stored_hosts,
    .describe_stored_dns = describe_stored_dns,
    .describe_dns = describe_dns,
};
