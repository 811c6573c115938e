#include "runtime/triage.h"

#include <fcntl.h>

#include "base/config.h"
#include "base/file.h"
#include "base/paths.h"
#include "confine/small_mounts.h"
#include "engines/oci.h"
#include "engines/request.h"
#include "engines/stores.h"
#include "protocol/secrets.h"
#include "runtime/links.h"

/* Whether anybody has given it a policy, be that one that counts or not. */
static bool names_policy(json_object *config)
{
    json_object *mounts = json_get(config, "mounts", json_type_array);
    bool is_named = oci_policy_variable(config) || oci_saved_sources(config);

    /* Not the topmost alone, or an image could cover the operator's mount with a volume. */
    for (size_t i = 0; !is_named && i < json_count(mounts); i++) {
        const char *source = oci_mount_source(json_at(mounts, i));
        const char *rest = oci_mount_rest(json_at(mounts, i), OCI_POLICY_FILE);
        AUTO_FD int file = source && rest ? file_find_within(source, rest, O_NOFOLLOW) : -1;

        is_named = source && rest && (!*rest || file >= 0);
    }
    return is_named;
}

static bool holds_handle(json_object *process, const char *key)
{
    json_object *texts = json_get(process, key, json_type_array);

    return texts && handle_find(json_line(texts));
}

static bool mounts_handle(json_object *config)
{
    json_object *mounts = json_get(config, "mounts", json_type_array);

    for (size_t i = 0; i < json_count(mounts); i++) {
        const char *source = oci_mount_source(json_at(mounts, i));

        if (source && small_mount_has_handle(source, oci_mount_is_writable(json_at(mounts, i))))
            return true;
    }
    return false;
}

/* `build-policy` names a policy for every step, also in a file that has an error elsewhere. */
static bool has_build_policy(void)
{
    AUTO(config_free) struct config config;
    AUTO_FREE char *text = NULL;

    config_init(&config);
    if (config_read(&config, NULL, &(struct error){""}) == 0)
        return config.build_policy != NULL;
    return file_read(PATH_CONFIG, CONFIG_BYTES_MAX, &text, NULL) ||
           strcasestr(text, "build-policy");
}

static bool was_confined(const char *bundle, const char *id)
{
    AUTO_SPEC struct spec spec = {0};

    return request_load(bundle, &spec, &(struct error){""}) == 0 && spec.container_id &&
           strcmp(spec.container_id, id) == 0;
}

static bool is_ours_to_create(const char *given, const char *id)
{
    AUTO_FREE char *bundle = realpath(given, NULL);
    AUTO_JSON json_object *config = NULL;

    if (!bundle || request_load_config(bundle, &config, &(struct error){""}))
        return true;
    json_object *process = json_get(config, "process", json_type_object);
    AUTO_FREE char *store = stores_find(config, id);
    AUTO_FREE char *directory = stores_directory(store, bundle, id);
    AUTO_FREE char *mark = directory ? xasprintf(STORED_CONFINED_MARK, directory) : NULL;

    return names_policy(config) || holds_handle(process, "env") || holds_handle(process, "args") ||
           (mark && access(mark, F_OK) == 0) ||
           (has_build_policy() && stores_is_build_step(store, bundle, id)) ||
           (access(PATH_SECRETS, F_OK) == 0 && mounts_handle(config));
}

/* Engines run `exec` in the bundle or just below it, which tells even if its link is lost. */
static bool is_ours_to_enter(const char *process, const char *id)
{
    AUTO_FREE char *text = NULL;

    return was_confined(".", id) || was_confined("..", id) ||
           (process && !file_read(process, ENGINE_FILE_MAX, &text, NULL) && handle_find(text));
}

static const char *value_of(char *const *words, const char *name, const char *short_name)
{
    for (; *words; words++) {
        if (strcmp(*words, name) == 0 || strcmp(*words, short_name) == 0)
            return words[1];
        if (text_starts_with(*words, name) && (*words)[strlen(name)] == '=')
            return *words + strlen(name) + 1;
    }
    return NULL;
}

bool triage_is_ours(char *const *words)
{
    const char *id = "";

    for (char *const *word = words; *word; word++)
        id = *word;
    for (char *const *word = words; *word; word++) {
        if (strcmp(*word, "create") == 0 || strcmp(*word, "run") == 0 ||
            strcmp(*word, "restore") == 0)
            return is_ours_to_create(value_of(word, "--bundle", "-b") ?: ".", id);
        if (strcmp(*word, "exec") == 0 && is_ours_to_enter(value_of(word, "--process", "-p"), id))
            return true;
        if (strcmp(*word, "exec") == 0)
            break;
    }
    for (; *words; words++) {
        AUTO_FREE char *bundle = links_bundle_of(*words);

        if (bundle)
            return true;
    }
    return false;
}
