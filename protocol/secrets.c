#include "protocol/secrets.h"

#include <glob.h>

#include "base/file.h"
#include "base/paths.h"

#define SECRET_FORMAT 1
#define STORED_BYTES_MAX (1U << 20)
#define DIGEST_LEN 40

static const struct {
    const char *key;
    size_t offset;
} fields[] = {
    {"name", offsetof(struct secret, name)},     {"handle", offsetof(struct secret, handle)},
    {"for", offsetof(struct secret, hosts)},     {"header", offsetof(struct secret, header)},
    {"prefix", offsetof(struct secret, prefix)}, {"value", offsetof(struct secret, value)},
    {"file", offsetof(struct secret, file)},
};

static char **field_of(const struct secret *secret, size_t index)
{
    return (char **)((char *)secret + fields[index].offset);
}

void secret_free(struct secret *secret)
{
    for (size_t i = 0; i < COUNT(fields); i++)
        spec_set(field_of(secret, i), NULL);
}

void secrets_free(struct secrets *secrets)
{
    while (secrets->count > 0)
        secret_free(&secrets->at[--secrets->count]);
    free(TAKE(secrets->at));
}

json_object *secret_to_json(const struct secret *secret)
{
    json_object *object = json_new();

    json_set_int(object, "format", SECRET_FORMAT);
    for (size_t i = 0; i < COUNT(fields); i++)
        json_set_text(object, fields[i].key, *field_of(secret, i));
    return object;
}

void secret_from_json(json_object *object, struct secret *secret)
{
    for (size_t i = 0; i < COUNT(fields); i++)
        spec_set(field_of(secret, i), json_get_text(object, fields[i].key));
}

/* ---- The store ---- */

static char *path_of(const char *name)
{
    return sandbox_name_is_valid(name) ? xasprintf(PATH_SECRETS "/%s.json", name) : xstrdup("");
}

static int read_file(const char *path, struct secret *secret, struct error *error)
{
    AUTO_JSON json_object *stored = NULL;
    int err = json_read_file(path, STORED_BYTES_MAX, &stored);

    if (err && err != -EBADMSG)
        return fail_errno(error, err, "cannot read %s", path);
    secret_from_json(stored, secret);
    if (json_get_int(stored, "format", 0) == SECRET_FORMAT && secret->name && secret->hosts &&
        secret->handle && strlen(secret->handle) == HANDLE_LEN && !secret->value != !secret->file)
        return 0;
    secret_free(secret);
    return fail(error, -EBADMSG, "%s is damaged, or from a newer Postern; remove that secret",
                path);
}

int secret_read(const char *name, struct secret *secret, struct error *error)
{
    AUTO_FREE char *path = path_of(name);
    AUTO_FREE char *shown = text_show(name ?: "", strlen(name ?: ""));
    int err = read_file(path, secret, error);

    return err == -ENOENT
               ? fail(error, err, "no secret '%s'; `postern secret list` shows them", shown)
               : err;
}

int secrets_read_all(struct secrets *secrets, struct error *error)
{
    AUTO(globfree) glob_t files = {0};

    (void)glob(PATH_SECRETS "/*.json", 0, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        struct secret secret = {0};
        int err = read_file(files.gl_pathv[i], &secret, error);

        if (err && err != -ENOENT)
            return err;
        if (!err)
            ARRAY_ADD(secrets, secret);
    }
    return 0;
}

int secret_write(const struct secret *secret, struct error *error)
{
    AUTO_FREE char *path = path_of(secret->name);
    AUTO_JSON json_object *stored = secret_to_json(secret);
    const char *text = json_line(stored);
    int err =
        file_make_dirs(PATH_SECRETS, 0700) ?: file_replace_durably(path, text, strlen(text), 0600);

    return err ? fail_errno(error, err, "cannot write %s", path) : 0;
}

int secret_remove(const char *name, struct error *error)
{
    AUTO_FREE char *path = path_of(name);

    return unlink(path) < 0 ? fail_errno(error, -errno, "cannot remove %s", path) : 0;
}

/* ---- Values ---- */

int secret_clean(const char *text, size_t len, char **value, struct error *error)
{
    const char *end = text + len;

    text += text_starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
    text += strspn(text, " \t\r\n");
    while (end > text && end[-1] && strchr(" \t\r\n", end[-1]))
        end--;
    if (end == text || end - text > SECRET_BYTES_MAX)
        return fail(error, -EINVAL, "the value is empty, or has more than %d bytes",
                    SECRET_BYTES_MAX);
    for (const char *c = text; c < end; c++)
        if ((unsigned char)*c < ' ' || (unsigned char)*c > '~')
            return fail(error, -EINVAL,
                        "the value %s, and so cannot go into a header; give the key alone%s",
                        *c == '\n' || *c == '\r' ? "has more than one line"
                                                 : "is not printable ASCII",
                        memchr(text, '\0', (size_t)(end - text)) ? ", saved as UTF-8" : "");
    if (strchr("\"'", *text) && end[-1] == *text)
        return fail(error, -EINVAL,
                    "the value stands in quotes, which would be sent too; remove them");
    *value = must(strndup(text, (size_t)(end - text)));
    return 0;
}

int secret_value(const struct secret *secret, char **value, struct error *error)
{
    AUTO_FREE char *text = NULL;
    size_t len = 0;

    if (!secret->file)
        return secret_clean(secret->value, strlen(secret->value), value, error);
    int err = file_read(secret->file, 2 * (size_t)SECRET_BYTES_MAX, &text, &len);

    if (err)
        return fail_errno(error, err, "cannot read %s", secret->file);
    err = secret_clean(text, len, value, error);
    return err ? fail(error, err, "%s: %s", secret->file, error->text) : 0;
}

/* ---- Lending ---- */

const char *handle_find(const char *text)
{
    for (; (text = strstr(text, HANDLE_MARK)); text++)
        if (strspn(text + strlen(HANDLE_MARK), "0123456789abcdef") >=
            HANDLE_LEN - strlen(HANDLE_MARK))
            return text;
    return NULL;
}

const char *secret_digest_for(const struct secret *secret, const struct spec *spec,
                              char digest[SHA256_DIGEST_STRING_LENGTH])
{
    AUTO_FREE char *both = xasprintf("%s %s", spec->container_id ?: spec->info ?: "", secret->handle);

    SHA256Data((const uint8_t *)both, strlen(both), digest)[DIGEST_LEN] = '\0';
    return digest;
}

bool secret_is_lent(const struct secret *secret, const struct loan *loan, const struct spec *spec)
{
    char digest[SHA256_DIGEST_STRING_LENGTH];

    return text_ends_with(loan->placeholder, secret_digest_for(secret, spec, digest));
}
