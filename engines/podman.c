/* Podman. */
#include <glob.h>
#include <resolv.h>

#include "base/file.h"
#include "base/program.h"
#include "base/resolv_conf.h"
#include "engines/adapter.h"
#include "engines/api.h"
#include "engines/image.h"

#define OWN_DOMAIN "dns.podman"
#define DNS_TABLES "/run/containers/networks/aardvark-dns/*"

/* Not `store`: the files that it mounts are under /run, and go with a reboot. */
static char *home_of(const char *store, const char *bundle, const char *id)
{
    AUTO_FREE char *ending = xasprintf("/%s/userdata", id);

    (void)store;
    return text_ends_with(bundle, ending)
               ? must(strndup(bundle, strlen(bundle) - strlen("/userdata")))
               : NULL;
}

/* Buildah names a step after the directory that it made for it. */
static bool is_build_step(const char *store, const char *bundle, const char *id)
{
    AUTO_FREE char *name = xasprintf("buildah-%s", basename(bundle));

    (void)store;
    return text_starts_with(id, "buildah-buildah") && strcmp(id, name) == 0;
}

/* The records of a store's containers; with an `id`, of that one alone. */
static json_object *read_records(const char *store, const char *id)
{
    static const char *const lists[] = {"containers.json", "volatile-containers.json"};
    json_object *records = json_new_array();

    for (size_t i = 0; i < COUNT(lists); i++) {
        AUTO_FREE char *path = xasprintf("%s%s", store, lists[i]);
        AUTO_JSON json_object *all = NULL;

        (void)json_read_file(path, ENGINE_FILE_MAX, &all);
        for (size_t k = 0; k < json_count(all); k++) {
            const char *listed = json_get_text(json_at(all, k), "id");

            if (listed && (!id || strcmp(listed, id) == 0))
                json_push(records, json_object_get(json_at(all, k)));
        }
    }
    return records;
}

static void list_stored(const char *store, const char *id, json_object *containers)
{
    AUTO_JSON json_object *records = read_records(store, id);

    for (size_t i = 0; i < json_count(records); i++) {
        json_object *names = json_get(json_at(records, i), "names", json_type_array);

        containers_add(containers, json_get_text(json_at(records, i), "id"),
                       json_text(json_at(names, 0)));
    }
}

/* CRI-O's bundles look the same. But its records lie elsewhere, and name their pod. */
static bool has_made(const char *store, const char *bundle, const char *id)
{
    AUTO_FREE char *home = home_of(store, bundle, id);
    AUTO_FREE char *homes = home ? must(strndup(home, strlen(home) - strlen(id))) : NULL;
    AUTO_JSON json_object *records = homes ? read_records(homes, id) : NULL;

    return json_count(records) > 0 &&
           !strstr(json_get_text(json_at(records, 0), "metadata") ?: "", "\"pod-id\":");
}

/* They are in its database, which only Podman can read. */
static void describe_stored_labels(const char *store, const char *id, struct spec *spec)
{
    (void)store, (void)id;
    spec->lacks_labels = true;
}

static json_object *inspect_by_command(const char *store, const char *kind, const char *id)
{
    AUTO_FREE char *program = text_ends_with(store, "-containers/") ? program_find("podman") : NULL;
    AUTO_FREE char *root = xstrdup(store);
    AUTO_FREE char *output = NULL;

    if (!program)
        return NULL;
    root[strlen(root) - 1] = '\0';
    *strrchr(root, '/') = '\0';
    /* With --root, it forgets the storage options of its configuration. So that comes second. */
    char *usual[] = {program, (char *)kind, "inspect", "--", (char *)id, NULL};
    char *rooted[] = {program, "--root", root, (char *)kind, "inspect", "--", (char *)id, NULL};

    if (program_output_quietly(usual, ENGINE_FILE_MAX, &output) &&
        program_output_quietly(rooted, ENGINE_FILE_MAX, &output))
        return NULL;
    AUTO_JSON json_object *all = json_parse(output, strlen(output));

    return json_object_get(json_at(all, 0));
}

/* An image's configuration is stored under its digest, in base64. */
static bool add_stored_image(const char *store, const char *bundle, const char *id,
                             json_object *configs)
{
    AUTO_JSON json_object *records = read_records(store, id);
    const char *image_id = json_get_text(json_at(records, 0), "image");
    AUTO_FREE char *digest = xasprintf("sha256:%s", image_id ?: "");
    char name[2 * CONTAINER_ID_LEN];

    (void)bundle;
    if (!image_id || !*image_id) /* --rootfs */
        return json_count(records) > 0;
    if (!text_ends_with(store, "containers/") ||
        b64_ntop((const unsigned char *)digest, strlen(digest), name, sizeof(name)) < 0)
        return false;
    AUTO_FREE char *path = xasprintf(
        "%.*simages/%s/=%s", (int)(strlen(store) - strlen("containers/")), store, image_id, name);
    /* It may be in another store, which only Podman's configuration names. */
    AUTO_JSON json_object *image = access(path, F_OK) == 0
                                       ? image_read_file(path)
                                       : inspect_by_command(store, "image", image_id);

    return image_add_config(configs, image);
}

/*
 * Where aardvark-dns serves a network, --dns is in its table and not in resolv.conf. A container's
 * line there is: ID IPV4 IPV6 NAMES SERVERS.
 */
static void add_forwarded_servers(const char *id, char **servers)
{
    AUTO_FREE char *start = xasprintf("\n%.*s ", CONTAINER_ID_LEN, id);
    AUTO(globfree) glob_t tables = {0};

    (void)glob(DNS_TABLES, 0, NULL, &tables);
    for (size_t i = 0; i < tables.gl_pathc; i++) {
        AUTO_FREE char *text = NULL;
        char *rest = file_read(tables.gl_pathv[i], ENGINE_FILE_MAX, &text, NULL)
                         ? NULL
                         : strstr(text, start);

        if (rest)
            *strchrnul(rest + 1, '\n') = '\0';
        for (int skipped = 0; skipped < 4; skipped++)
            strsep(&rest, " ");
        for (const char *server; (server = strsep(&rest, ", "));) {
            text_append(servers, " ");
            text_append(servers, server);
        }
    }
}

static bool is_on_a_bridge_of_ours(const char *text)
{
    struct sockaddr_storage address;
    struct endpoint endpoint;

    if (endpoint_parse(text, 0, &endpoint) || addr_guard(&endpoint.addr) != GUARD_PRIVATE)
        return false;
    socklen_t len = endpoint_to_sockaddr(&endpoint, &address);
    AUTO_FD int probe = socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    return bind(probe, (struct sockaddr *)&address, len) == 0;
}

/* Podman writes the file anew at each start, and names its own server first. */
static void describe_stored_dns(const char *store, const char *owner, const char *path, bool is_own,
                                struct spec *spec)
{
    AUTO(resolv_conf_free) struct resolv_conf conf = resolv_conf_read(path);
    AUTO_FREE char *first = must(strndup(conf.nameservers, strcspn(conf.nameservers, " ")));

    (void)store;
    if (!is_own)
        return;
    bool has_dns = is_on_a_bridge_of_ours(first);

    spec_set(&spec->engine_dns, has_dns ? first : NULL);
    spec_set(&spec->nameservers, conf.nameservers + (has_dns ? strlen(first) : 0));
    if (has_dns)
        add_forwarded_servers(owner, &spec->nameservers);
    spec_set(&spec->search, conf.search);
    spec_set(&spec->own_domain, has_dns ? OWN_DOMAIN : NULL);
}

/* Podman serves a network's names on its gateway. */
static char *find_dns(const struct container *container)
{
    json_object *settings = json_get(container->inspected, "NetworkSettings", json_type_object);
    json_object *networks = json_get(settings, "Networks", json_type_object);

    if (!networks)
        return NULL;
    json_object_object_foreach (networks, name, network) {
        AUTO_FREE char *path = xasprintf("/v4.0.0/libpod/networks/%s/json", name);
        AUTO_JSON json_object *described = NULL;
        const char *gateway = json_get_text(network, "Gateway");
        struct error ignored;

        if (gateway && *gateway && !strpbrk(name, " \r\n") &&
            api_get(container->socket, path, &described, &ignored) == 0 &&
            json_get_flag(described, "dns_enabled"))
            return xstrdup(gateway);
    }
    return NULL;
}

static void describe_dns(const struct container *container, struct spec *spec)
{
    AUTO_CONTAINER struct container owner = CONTAINER_INIT;

    spec->engine_dns = find_dns(container);
    spec_set(&spec->own_domain, spec->engine_dns ? OWN_DOMAIN : NULL);
    container_add_dns_options(container_network_config(container, &owner), spec);
}

const struct adapter adapter_podman = {
    .name = "podman",
    .socket = "/run/podman/podman.sock",
    .files_in = "/userdata/",
    .drops_late_output = true,
    .is_build_step = is_build_step,
    .home_of = home_of,
    .has_made = has_made,
    .add_stored_image = add_stored_image,
    .list_stored = list_stored,
    .describe_stored_labels = describe_stored_labels,
    .inspect_by_command = inspect_by_command,
    .describe_stored_dns = describe_stored_dns,
    .describe_dns = describe_dns,
};
