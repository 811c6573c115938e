#include "daemon/sandbox/compiling.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include "base/bridge.h"
#include "base/file.h"
#include "daemon/settings.h"

#define RESULT_BYTES_MAX (32U << 20)

static int open_listed(const char *path)
{
    AUTO(bridges_free) struct bridges bridges = {0};

    if (strcmp(path, COMPILER_INTERFACES) != 0)
        return file_open(AT_FDCWD, path);
    bridges_list(&bridges);
    return file_in_memory(bridges.interfaces.at,
                          bridges.interfaces.count * sizeof(struct interface));
}

static void let_read(json_object *request, const char *path)
{
    if (path)
        json_push_text(json_get(request, "files", json_type_array), path);
}

/* A mistyped directory or a dangling link must not mean that a namespace has no ceiling. */
static int find_namespace_ceiling(const char *directory, const char *namespace, char **path,
                                  struct error *error)
{
    AUTO_FREE char *file = xasprintf("%s/%s.txt", directory, namespace);
    struct stat status;

    if (stat(directory, &status) < 0)
        return fail(error, -EINVAL, "namespace-ceilings: %s: %s", directory, strerror(errno));
    if (!namespace[0] || strchr(namespace, '/'))
        return fail(error, -EINVAL, "its engine does not tell the pod's namespace");
    *path = lstat(file, &status) < 0 && errno == ENOENT ? NULL : TAKE(file);
    return 0;
}

static void put_settings(json_object *request, const char *namespace)
{
    AUTO(config_free) struct config config = {0};
    AUTO_FREE char *of_namespace = NULL;
    json_object *settings = json_set(request, "settings", json_new());
    struct error error;

    if (settings_read(&config, &error) ||
        (namespace && config.namespace_ceilings &&
         find_namespace_ceiling(config.namespace_ceilings, namespace, &of_namespace, &error)))
        json_set_text(settings, "error", error.text);
    json_set_text(settings, "defaults", config.defaults);
    json_set_text(settings, "ceiling", config.ceiling);
    json_set_text(settings, "namespace_ceiling", of_namespace);
    json_set_text(settings, "build_policy", config.build_policy);
    json_set_text(settings, "cluster_dns", config.cluster_dns);
    json_set_text(settings, "cluster_domain", config.cluster_domain);
    json_set_flag(settings, "trusts_images", config_says(config.image_policy, "trust"));
    json_set_int(settings, "max_entries", config.max_policy_entries);
    json_set_int(settings, "max_bytes", config.max_policy_bytes);
    const char *files[] = {config.ceiling,   of_namespace, config_build_file(&config),
                           HOST_RESOLV_CONF, HOST_HOSTS,   COMPILER_INTERFACES};

    for (size_t i = 0; i < COUNT(files); i++)
        let_read(request, files[i]);
}

struct compiler_call compiling_begin(const char *op, const struct spec *spec)
{
    json_object *request = json_new();

    json_set_text(request, "op", op);
    json_set(request, "files", json_new_array());
    json_set(request, "inputs", json_new_array());
    if (spec)
        json_set(request, "facts", spec_write(spec, SPEC_FACTS, json_new()));
    if (strcmp(op, "refresh") != 0)
        put_settings(request, spec ? spec->pod_namespace : NULL);
    return (struct compiler_call){
        .link = -1, .request = request, .open_listed = open_listed, .result_max = RESULT_BYTES_MAX};
}

int compiling_add_input(struct compiler_call *call, struct message_fds *inputs, const char *name,
                        int fd, struct error *error)
{
    if (fd < 0)
        return fail_errno(error, fd, "cannot open the %s for " COMPILER_PROGRAM, name);
    json_push_text(json_get(call->request, "inputs", json_type_array), name);
    inputs->fd[inputs->count++] = fd;
    return 0;
}

int compiling_add_rules(struct compiler_call *call, struct message_fds *inputs,
                        const struct rules *rules, struct error *error)
{
    int err = rules->terms
                  ? compiling_add_input(call, inputs, "terms", blob_open(rules->terms), error)
                  : 0;

    return err || !rules->ruleset || !rules->ruleset->blob
               ? err
               : compiling_add_input(call, inputs, "ruleset", ruleset_file(rules->ruleset), error);
}

static bool is_same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool has_file(const struct sources *sources, const struct source *source)
{
    ARRAY_EACH (known, sources)
        if (is_same_text(known->file, source->file) &&
            is_same_text(known->within, source->within) && is_same_text(known->pin, source->pin))
            return true;
    return false;
}

/* `postern reload` reads these files as root, so a compiler must not be able to add one. */
static bool names_other_files(const struct sources *settled, const struct spec *spec,
                              const struct sources *more)
{
    ARRAY_EACH (source, settled)
        if (source->file && !has_file(&spec->sources, source) &&
            !has_file(&spec->own_sources, source) && !has_file(more, source))
            return true;
    return false;
}

int compiling_take(struct compiler_call *call, struct spec *spec, const struct sources *more,
                   struct rules *rules, struct error *error)
{
    AUTO_SPEC struct spec settled = {0};
    json_object *given = json_get(call->result, "settled", json_type_object);
    struct blob *compiled = NULL;
    struct blob **blobs[FILE_COUNT] = {&compiled, &rules->terms, &rules->lasting};
    int err = 0;

    if (call->outputs.count != FILE_COUNT || !given ||
        spec_read(&settled, SPEC_SETTLED, given, error) ||
        names_other_files(&settled.sources, spec, more) ||
        names_other_files(&settled.own_sources, spec, more))
        err = -EBADMSG;
    for (size_t i = 0; !err && i < FILE_COUNT; i++)
        err = blob_take(&call->outputs.fd[i], blobs[i]);
    if (compiled && !(rules->ruleset = rulesets_share(compiled)))
        err = -EBADMSG;
    if (err)
        return fail_errno(error, err,
                          "nothing was changed, since the result of " COMPILER_PROGRAM
                          " cannot be used");
    spec_copy(spec, &settled, SPEC_SETTLED);
    spec_share_sources(spec);
    return 0;
}

int compiling_renew(struct spec *spec, struct rules *rules, struct error *error)
{
    AUTO(compiler_call_free) struct compiler_call call = compiling_begin("refresh", spec);
    AUTO(message_fds_close) struct message_fds inputs = {0};
    AUTO(globfree) glob_t texts = {0};
    struct rules renewed = {0};

    /* State of format 2 keeps its long texts in these. */
    glob(PATH_STATE "/*.text", GLOB_NOSORT, NULL, &texts);
    for (size_t i = 0; i < texts.gl_pathc; i++)
        let_read(call.request, texts.gl_pathv[i]);
    int err = compiling_add_rules(&call, &inputs, rules, error);

    if (err || (err = compiler_run(&call, inputs.fd, inputs.count, error)) ||
        (err = compiling_take(&call, spec, &(struct sources){0}, &renewed, error))) {
        rules_release(&renewed);
        return err;
    }
    rules_release(rules);
    *rules = renewed;
    return 0;
}

int compiling_check_settings(char **warnings, struct error *error)
{
    AUTO(compiler_call_free) struct compiler_call call = compiling_begin("settings", NULL);
    int err = compiler_run(&call, NULL, 0, error);

    spec_set(warnings, json_get_text(call.result, "warnings"));
    return err;
}
