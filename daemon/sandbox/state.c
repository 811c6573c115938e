#include "daemon/sandbox/state.h"

#include <dirent.h>
#include <inttypes.h>

#include "base/file.h"
#include "base/paths.h"
#include "protocol/control.h"

#define STATE_FORMAT 3

static char *path_of(uint64_t id)
{
    return xasprintf(PATH_STATE "/%" PRIu64 ".json", id);
}

int state_save(uint64_t id, const struct spec *spec, const struct rules *rules, struct error *error)
{
    AUTO_FREE char *path = path_of(id);
    AUTO_JSON json_object *state = json_new();

    json_set_int(state, "format", STATE_FORMAT);
    json_set_id(state, "terms", rules->terms->number);
    json_set_id(state, "lasting", rules->lasting->number);
    json_set_id(state, "ruleset", rules->ruleset->serial);
    const char *text = json_line(spec_write(spec, SPEC_STATE, state));
    int err = rules_store(rules) ?: file_replace(path, text, strlen(text), 0600);

    return err ? fail_errno(error, err, "cannot store the sandbox's state") : 0;
}

/* Formats 1 and 2 hold the terms themselves, among their other keys. */
static int take_older_terms(json_object *state, struct rules *rules)
{
    spec_remove(SPEC_LIFELONG, state); /* a compiler has no need of the authority's key */
    const char *text = json_line(state);
    AUTO_FD int file = file_in_memory(text, strlen(text));

    return file < 0 ? file : blob_take(&file, &rules->terms);
}

static int load_rules(json_object *state, struct rules *rules)
{
    struct blob *compiled = NULL;
    int err = blob_load(json_get_id(state, "terms"), &rules->terms);

    if (!err && !blob_load(json_get_id(state, "lasting"), &rules->lasting) &&
        !blob_load(json_get_id(state, "ruleset"), &compiled))
        rules->ruleset = rulesets_share(compiled);
    return err;
}

int state_load(uint64_t id, struct spec *spec, struct rules *rules, struct error *error)
{
    AUTO_FREE char *path = path_of(id);
    AUTO_JSON json_object *state = NULL;
    int err = json_read_file(path, 4 * (size_t)CONTROL_MESSAGE_MAX, &state);
    int64_t format = json_get_int(state, "format", 0);

    if (err && err != -EBADMSG)
        return fail_errno(error, err, "cannot read %s", path);
    if (format > STATE_FORMAT)
        return fail(error, -EPROTO, "%s is from a newer version of Postern (format %" PRId64 ")",
                    path, format);
    if (format < 1)
        return fail(error, -EBADMSG, "%s is damaged", path);
    if (spec_read(spec, SPEC_STATE, state, error)) {
        spec_free(spec);
        return fail(error, -EBADMSG, "%s is damaged: %s", path, error->text);
    }
    spec_share_sources(spec);
    if (format < STATE_FORMAT ? take_older_terms(state, rules) : load_rules(state, rules))
        return fail(error, -EBADMSG, "%s is damaged: a file of its policy is missing, or cut short",
                    path);
    return 0;
}

bool state_exists(uint64_t id)
{
    AUTO_FREE char *path = path_of(id);

    return access(path, F_OK) == 0;
}

void state_remove(uint64_t id)
{
    AUTO_FREE char *path = path_of(id);

    unlink(path);
}

int state_list(uint64_t **ids, size_t *count)
{
    AUTO_FREE struct dirent **entries = NULL;
    int err = file_make_dirs(PATH_STATE, 0700);
    int found = err ? 0 : scandir(PATH_STATE, &entries, NULL, versionsort);

    if (err || found < 0)
        return err ? err : -errno;
    *ids = xcalloc((size_t)found, sizeof(**ids));
    *count = 0;
    for (int i = 0; i < found; i++) {
        char *dot = strchr(entries[i]->d_name, '.');

        if (dot && strcmp(dot, ".json") == 0) {
            *dot = '\0';
            *count += parse_number(entries[i]->d_name, UINT64_MAX, *ids + *count) == 0;
        }
        free(entries[i]);
    }
    return 0;
}
