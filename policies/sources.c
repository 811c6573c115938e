#include "policies/sources.h"

#include <sys/stat.h>

#include "base/file.h"
#include "policies/custody.h"
#include "policies/source_texts.h"
#include "protocol/compiler_ask.h"
#include "protocol/secrets.h"

void sources_add_text(struct sources *sources, const char *origin, const char *text)
{
    ARRAY_ADD(sources, (struct source){.origin = xstrdup(origin), .text = xstrdup(text)});
}

void sources_add_file(struct sources *sources, const char *path)
{
    ARRAY_ADD(sources, (struct source){.file = file_absolute(path)});
}

static void add_text(json_object *fetched, const char *text, size_t len)
{
    if (handle_find(text))
        json_set_text(fetched, "refusal", "it holds a secret's handle, and so is no policy");
    else
        json_set(fetched, "text", must(json_object_new_string_len(text, (int)len)));
}

static void add_file(json_object *fetched, const struct source *source, const struct fetching *how)
{
    const char *path = source->file ? source->file : "";
    struct error why = {""};
    AUTO_FD int file = custody_find(source, how->is_privileged, &why);
    AUTO_FREE char *opened = xasprintf("/proc/self/fd/%d", file);
    bool is_stream = !source->within && file_is_stream(path);
    AUTO_FREE char *text = NULL;
    struct stat status;
    size_t len = 0;
    int err = file < 0 ? file : is_stream && how->is_again ? -ESPIPE : 0;

    /* A volume may hold a device, and opening one can be an act in itself. */
    if (!err && source->within && (fstat(file, &status) < 0 || !S_ISREG(status.st_mode)))
        err = -EMEDIUMTYPE;
    if (!err)
        err = (is_stream ? file_read_stream : file_read)(opened, SOURCES_BYTES_MAX, &text, &len);
    json_set_text(fetched, "origin", path);
    json_set_flag(fetched, "stream", is_stream);
    if (why.text[0])
        json_set_text(fetched, "refusal", why.text);
    else if (err)
        json_set_int(fetched, "errno", -err);
    else
        add_text(fetched, text, len);
}

json_object *sources_fetch(const struct sources *sources, const struct fetching *how)
{
    json_object *request = compiler_request("read-sources");
    json_object *all = json_set(request, "sources", json_new_array());

    ARRAY_EACH (source, sources) {
        json_object *fetched = json_push(all, json_new());

        json_set_text(fetched, "origin", source->origin);
        if (source->origin && source->text)
            add_text(fetched, source->text, strlen(source->text));
        else
            add_file(fetched, source, how);
    }
    return request;
}

/* Printable lines, each with its end: these go to terminals and logs. */
static bool are_lines(const char *text)
{
    for (const char *c = text; *c; c++)
        if (*c != '\n' && (*c < ' ' || *c > '~'))
            return false;
    return !*text || text_ends_with(text, "\n");
}

static bool is_sound(json_object *request, json_object *result)
{
    json_object *sources = json_get(request, "sources", json_type_array);
    json_object *entries = json_get(result, "entries", json_type_array);
    const char *policy = json_get_text(result, "policy");
    int64_t bytes = json_get_int(result, "bytes", -1);

    /* A source that could not be fetched may have held a denial. */
    for (size_t i = 0; i < json_count(sources); i++)
        if (!json_get(json_at(sources, i), "text", json_type_string) ||
            json_get_flag(json_at(sources, i), "stream") != !!json_text(json_at(entries, i)))
            return false;
    return policy && are_lines(policy) && are_lines(json_get_text(result, "warnings") ?: "") &&
           bytes >= 0 && bytes <= SOURCES_BYTES_MAX;
}

int sources_take(struct spec *spec, json_object *request, json_object *result, char **errors)
{
    const char *faults = json_get_text(result, "errors");

    if (faults || !is_sound(request, result)) {
        *errors =
            xstrdup(faults && *faults && are_lines(faults) ? faults : COMPILER_MALFORMED "\n");
        return -EINVAL;
    }
    for (size_t i = 0; i < spec->sources.count; i++) {
        const char *entries = json_text(json_at(json_get(result, "entries", json_type_array), i));

        if (entries) {
            spec_set(&spec->sources.at[i].text, entries);
            spec_set(&spec->sources.at[i].origin, spec->sources.at[i].file);
            spec_set(&spec->sources.at[i].file, NULL);
        }
    }
    spec_set(&spec->warnings, json_get_text(result, "warnings"));
    spec_set(&spec->policy, json_get_text(result, "policy"));
    spec->policy_bytes = (uint64_t)json_get_int(result, "bytes", 0);
    return 0;
}

int sources_compile(struct spec *spec, bool is_again, char **errors)
{
    AUTO_JSON json_object *request = sources_fetch(
        &spec->sources, &(struct fetching){.is_again = is_again, .is_privileged = true});
    AUTO_JSON json_object *result = NULL;
    struct error error;

    if (compiler_ask(request, &result, &error) == 0)
        return sources_take(spec, request, result, errors);
    *errors = xasprintf("%s\n", error.text);
    return -EINVAL;
}
