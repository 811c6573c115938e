#include "runtime/origin.h"

#include <ctype.h>

#include "base/file.h"
#include "base/resolv_conf.h"
#include "engines/adapter.h"
#include "runtime/oci.h"
#include "runtime/pod.h"
#include "runtime/request.h"

#define SHORT_ID_LEN 12

/* A file that is mounted into the container. */
struct engine_file {
    json_object *mount;
    const char *source;
    /* Both are NULL if `source` is no engine's file. */
    const struct adapter *adapter;
    const char *owner; /* the id within `source` */
};

static struct engine_file find_file(json_object *config, const char *path)
{
    const char *rest = "";
    json_object *mount = oci_mount_holding(config, path, &rest);
    struct engine_file file = {.mount = mount, .source = *rest ? NULL : oci_mount_source(mount)};

    file.adapter = adapter_of_file(file.source, &file.owner);
    return file;
}

static bool is_own(const struct engine_file *file, const char *id)
{
    return file->owner && strncmp(file->owner, id, CONTAINER_ID_LEN) == 0;
}

json_object *origin_shared_mount(json_object *config, const char *bundle, const struct spec *spec,
                                 const char *path)
{
    struct engine_file file = find_file(config, path);

    if (file.owner && !is_own(&file, spec->container_id))
        return file.mount;
    return spec->kind->is_of_pod ? pod_shared_mount(config, bundle, path) : NULL;
}

static char *store_of(const struct engine_file *file)
{
    return file->owner ? must(strndup(file->source, (size_t)(file->owner - file->source))) : NULL;
}

/* The engine's store is found by way of any container's file, or else above the root. */
static char *find_store(json_object *config, const char *id)
{
    static const char *const mounted[] = {"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"};
    char *store = NULL;

    for (size_t i = 0; !store && i < COUNT(mounted); i++) {
        struct engine_file file = find_file(config, mounted[i]);

        store = store_of(&file);
    }
    for (const char *root = oci_root(config), *end = root; !store && (end = strchr(end, '/'));
         end++) {
        AUTO_FREE char *home = xasprintf("%.*s/containers/%s", (int)(end - root), root, id);

        if (container_id_at(id) && access(home, F_OK) == 0)
            store = adapter_store_of(home);
    }
    return store;
}

/* The engine that keeps the container in `home`; or NULL, as `home` is then. */
static const struct adapter *find_home(json_object *config, const char *id, const char *bundle,
                                       char **home)
{
    AUTO_FREE char *store = find_store(config, id);

    for (const struct adapter *const *adapter = adapters; *adapter; adapter++) {
        *home = (*adapter)->home_of ? (*adapter)->home_of(store, bundle, id) : NULL;
        if (*home)
            return *adapter;
    }
    return NULL;
}

char *origin_home(json_object *config, const char *id, const char *bundle)
{
    char *home = NULL;

    find_home(config, id, bundle, &home);
    return home;
}

/* Leaves the home NULL if no engine is known: lasting edits had better stay than go too soon. */
static char *stored_name(json_object *config, const char *id, const char *bundle, struct spec *spec)
{
    const struct adapter *engine = find_home(config, id, bundle, &spec->home);
    AUTO_JSON json_object *found = json_new_array();

    if (engine) {
        AUTO_FREE char *homes = adapter_store_of(spec->home);

        engine->list_stored(homes, id, found);
        engine->describe_stored_labels(homes, id, spec);
    }
    const char *name = json_get_text(json_at(found, 0), "name");

    return name ? xstrdup(name) : must(strndup(id, SHORT_ID_LEN));
}

const struct adapter *origin_builder(json_object *config, const char *id, const char *bundle)
{
    AUTO_FREE char *store = find_store(config, id);

    for (const struct adapter *const *adapter = adapters; *adapter; adapter++)
        if ((*adapter)->is_build_step && (*adapter)->is_build_step(store, bundle, id))
            return *adapter;
    return NULL;
}

bool origin_drops_late_output(json_object *config, const char *id, const char *bundle)
{
    const struct adapter *builder = origin_builder(config, id, bundle);

    return builder && builder->drops_late_output;
}

static void identify_podless(json_object *config, const char *id, const char *bundle, bool is_step,
                             struct spec *spec)
{
    spec->kind = &kinds[is_step ? KIND_BUILD : KIND_RUNTIME];
    if (spec->kind->is_build || !container_id_at(id))
        spec->home = xstrdup(bundle);
    spec->name = spec->kind->is_build
                     ? xasprintf("build-%.*s", SHORT_ID_LEN,
                                 strchr(id, '-') ? id + strcspn(id, "0123456789") : id)
                 : container_id_at(id) ? stored_name(config, id, bundle, spec)
                                       : xstrdup(id);
}

const struct adapter *origin_engine(json_object *config, const char *id, const char *bundle)
{
    AUTO_FREE char *store = find_store(config, id);

    for (const struct adapter *const *adapter = adapters; *adapter; adapter++)
        if ((*adapter)->has_made(store, bundle, id))
            return *adapter;
    return NULL;
}

int origin_identify(json_object *config, const char *id, const char *bundle, struct spec *spec,
                    struct error *error)
{
    bool is_step = origin_builder(config, id, bundle) != NULL;
    /* Podman and the builders copy annotations from the image, so those make no pod there. */
    int is_pod = is_step || origin_engine(config, id, bundle)
                     ? 0
                     : pod_identify(config, bundle, spec, error);

    if (is_pod < 0)
        return is_pod;
    if (!is_pod)
        identify_podless(config, id, bundle, is_step, spec);
    char *name = spec->name;

    name[strnlen(name, SANDBOX_NAME_MAX)] = '\0';
    for (char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && (c == name || !strchr("_.-", *c)))
            *c = c == name ? '0' : '-';
    return 0;
}

/* By the name that Podman gives it. An annotation tells too, but an image could supply that. */
static bool is_infra(const struct engine_file *file, const struct spec *spec)
{
    AUTO_FREE char *homes = spec->home ? adapter_store_of(spec->home) : NULL;
    AUTO_FREE char *owner = must(strndup(file->owner, CONTAINER_ID_LEN));
    AUTO_JSON json_object *found = json_new_array();

    if (homes && file->adapter == &adapter_podman)
        adapter_podman.list_stored(homes, owner, found);
    return text_ends_with(json_get_text(json_at(found, 0), "name") ?: "", "-infra");
}

/*
 * The engine writes a container's files anew at each start. Those of a Podman pod belong to a
 * container that only sleeps, and its confined members have them read-only.
 */
static bool is_untouched(const struct engine_file *file, const struct spec *spec)
{
    return is_own(file, spec->container_id) || (file->owner && is_infra(file, spec));
}

/* A Dockerfile can mount anything there, so only a file in or beside the bundle
 * is the builder's. */
static bool is_builders(const struct engine_file *file, const char *bundle)
{
    AUTO_FREE char *source = file->source ? realpath(file->source, NULL) : NULL;
    AUTO_FREE char *directory = source ? adapter_store_of(source) : NULL;
    AUTO_FREE char *inside = xasprintf("%s/", bundle);
    AUTO_FREE char *beside = adapter_store_of(bundle);

    return directory && (strcmp(directory, inside) == 0 ||
                         (strcmp(directory, beside) == 0 && text_ends_with(beside, "/executor/")));
}

static void find_hosts(json_object *config, const char *bundle, struct spec *spec)
{
    struct engine_file file = find_file(config, "/etc/hosts");
    AUTO_FREE char *store = store_of(&file);
    AUTO_FREE char *text = NULL;

    if (is_untouched(&file, spec) || (spec->kind->is_build && is_builders(&file, bundle)))
        (void)file_read(file.source, ENGINE_FILE_MAX, &text, NULL);
    hosts_add_text(&spec->hosts, text ? text : HOSTS_LOCALHOST);
    /* Its owner may have written a shared file, so go back to what the owner was given. */
    if (!text && file.adapter && file.adapter->add_stored_hosts)
        file.adapter->add_stored_hosts(store, file.owner, &spec->hosts);
    else if (file.source && strcmp(file.source, "/etc/hosts") == 0 &&
             !oci_mount_is_writable(file.mount) && !spec->kind->is_build)
        hosts_add_own(&spec->hosts);
    if (file.adapter && file.adapter->mark_stored_hosts)
        file.adapter->mark_stored_hosts(store, file.owner, &spec->hosts);
}

/* What the runtime found for the container whose network this one joins, before that one ran. */
static bool copy_owners(const struct engine_file *file, const char *id, const char *bundle,
                        struct spec *spec)
{
    const char *at = strstr(bundle, id);
    AUTO_SPEC struct spec owners = {0};
    struct error ignored;

    if (!file->owner || !at)
        return false;
    AUTO_FREE char *theirs = xasprintf("%.*s%.*s%s", (int)(at - bundle), bundle, CONTAINER_ID_LEN,
                                       file->owner, at + strlen(id));

    if (request_load(theirs, &owners, &ignored) || !owners.cgroup_id)
        return false;
    spec_copy(spec, &owners, SPEC_NETWORK);
    return true;
}

void origin_describe_network(json_object *config, const char *id, const char *bundle,
                             struct spec *spec)
{
    struct engine_file file = find_file(config, "/etc/resolv.conf");
    struct engine_file hosts = find_file(config, "/etc/hosts");
    AUTO_FREE char *store = store_of(&file);
    bool is_fresh = is_untouched(&file, spec);

    spec_copy(spec, &(struct spec){0}, SPEC_NETWORK);
    if (spec->kind->is_of_pod) {
        pod_describe_network(config, bundle, spec);
        return;
    }
    if (!is_fresh && !is_untouched(&hosts, spec) && copy_owners(&file, id, bundle, spec))
        return;
    find_hosts(config, bundle, spec);
    if (file.adapter && file.adapter->describe_stored_dns) {
        file.adapter->describe_stored_dns(store, file.owner, file.source, is_fresh, spec);
    } else if (spec->kind->is_build && is_builders(&file, bundle)) {
        AUTO(resolv_conf_free) struct resolv_conf conf = resolv_conf_read(file.source);

        spec_set(&spec->nameservers, conf.nameservers);
        spec_set(&spec->search, conf.search);
        /* BuildKit has one file for all builds, and no option that changes it. */
        spec->has_engines_servers = !text_starts_with(id, "buildah-");
    } else if (origin_engine(config, id, bundle) == &adapter_docker) {
        AUTO_FREE char *own_store = find_store(config, id);

        /* Docker's DNS forwards to --dns whatever file is mounted. */
        adapter_docker.describe_stored_dns(own_store, id, NULL, false, spec);
    }
}
