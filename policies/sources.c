#include "policies/sources.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/paths.h"
#include "policies/custody.h"
#include "policies/decode.h"
#include "policies/tokens.h"
#include "protocol/control.h"
#include "protocol/secrets.h"

/* A request holds the sources and their normal form, both grown by JSON's escapes. */
#define SOURCES_BYTES_MAX (CONTROL_MESSAGE_MAX / 4)
#define SOURCES_ENTRIES_MAX (1U << 20)

void sources_add_text(struct sources *sources, const char *origin, const char *text)
{
    ARRAY_ADD(sources, (struct source){.origin = xstrdup(origin), .text = xstrdup(text)});
}

void sources_add_file(struct sources *sources, const char *path)
{
    ARRAY_ADD(sources, (struct source){.file = file_absolute(path)});
}

/* A stream cannot be read again, so its source becomes its entries, as they were typed. */
static void keep_entries(struct source *source, const char *bytes, size_t len)
{
    AUTO_FREE char *decoded = decode_utf16(bytes, len, &len);
    char *end = source->text = xcalloc(len + 2, 1);
    struct tokens tokens;

    source->origin = TAKE(source->file);
    tokens_start(&tokens, decoded ? decoded : bytes, len);
    for (struct token token; tokens_next(&tokens, &token); *end++ = ',')
        end = mempcpy(end, token.text, token.len);
}

/* It quotes nothing of the source. */
static void refuse(struct policy_reader *reader, const char *origin, const char *why)
{
    AUTO_FREE char *line = xasprintf("%s: %s", origin, why);
    AUTO_FREE char *shown = text_show(line, strlen(line));

    text_append(&reader->errors, shown);
    text_append(&reader->errors, "\n");
    reader->error_count++;
}

static int read_text(struct policy_reader *reader, struct policy *policy, const char *origin,
                     const char *text, size_t len)
{
    if (!handle_find(text))
        return policy_read_text(reader, policy, origin, text, len);
    refuse(reader, origin, "it holds a secret's handle, and so is no policy");
    return -EINVAL;
}

static void read_file(struct policy_reader *reader, struct policy *policy, struct source *source,
                      bool is_again)
{
    const char *path = source->file ? source->file : "";
    struct error why = {""};
    AUTO_FD int file = custody_find(source, &why);
    AUTO_FREE char *opened = xasprintf("/proc/self/fd/%d", file);
    bool is_stream = !source->within && file_is_stream(path);
    AUTO_FREE char *text = NULL;
    struct stat status;
    size_t len = 0;
    int err = file < 0 ? file : is_stream && is_again ? -ESPIPE : 0;

    /* A volume may hold a device, and opening one can be an act in itself. */
    if (!err && source->within && (fstat(file, &status) < 0 || !S_ISREG(status.st_mode)))
        err = -EMEDIUMTYPE;
    if (!err)
        err = (is_stream ? file_read_stream : file_read)(opened, reader->max_bytes, &text, &len);
    if (why.text[0])
        refuse(reader, path, why.text);
    else if (err)
        policy_read_failed(reader, path, err);
    else if (read_text(reader, policy, path, text, len) == 0 && is_stream)
        keep_entries(source, text, len);
}

int sources_read(struct spec *spec, bool is_again, char **errors)
{
    AUTO_POLICY struct policy policy = {0};
    AUTO(policy_reader_free)
    struct policy_reader reader = {
        .max_entries = SOURCES_ENTRIES_MAX,
        .max_bytes = SOURCES_BYTES_MAX,
        .include_dir = PATH_POLICIES,
    };

    ARRAY_EACH (source, &spec->sources) {
        if (source->origin && source->text)
            read_text(&reader, &policy, source->origin, source->text, strlen(source->text));
        else
            read_file(&reader, &policy, source, is_again);
    }
    if (reader.error_count) {
        *errors = TAKE(reader.errors);
        return -EINVAL;
    }
    policy_seal(&policy);
    spec_set(&spec->warnings, reader.warnings);
    free(spec->policy);
    spec->policy = policy_format(&policy);
    spec->policy_bytes = policy.source_bytes;
    return 0;
}
