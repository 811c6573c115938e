#include "runtime/triage.h"

#include "base/config.h"
#include "base/file.h"
#include "base/paths.h"
#include "protocol/secrets.h"
#include "runtime/origin.h"
#include "runtime/policy_source.h"
#include "runtime/request.h"
#include "runtime/start.h"

static bool holds_handle(json_object *process, const char *key)
{
    json_object *texts = json_get(process, key, json_type_array);

    return texts && handle_find(json_line(texts));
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
    AUTO_FREE char *home = origin_home(config, id, bundle);
    AUTO_FREE char *mark = home ? xasprintf(TRIAGE_MARK, home) : NULL;

    return policy_source_is_named(config) || holds_handle(process, "env") ||
           holds_handle(process, "args") || (mark && access(mark, F_OK) == 0) ||
           (origin_builder(config, id, bundle) && has_build_policy());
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
        AUTO_FREE char *bundle = start_bundle_of(*words);

        if (bundle)
            return true;
    }
    return false;
}
