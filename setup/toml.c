#include "setup/toml.h"

#include <glob.h>
#include <sys/stat.h>

#include "protocol/spec.h"
#include "setup/plan.h"

void toml_value_free(struct toml_value *value)
{
    free(TAKE(value->text));
    free(TAKE(value->file));
}

/* What follows the string, the comment or else the one character at `at`. */
static const char *skip(const char *at)
{
    if (*at != '"' && *at != '\'')
        return *at == '#' ? strchrnul(at, '\n') : at + 1;
    size_t len = at[1] == *at && at[2] == *at ? 3 : 1;
    const char *end = at + len;

    while (*end && strncmp(end, at, len) != 0)
        end += 1 + (*at == '"' && *end == '\\' && end[1]);
    return *end ? end + len : end;
}

/* The first of `stops` that lies outside strings and brackets, or the end. */
static const char *skip_to(const char *at, const char *stops)
{
    for (int depth = 0; *at && (depth > 0 || !strchr(stops, *at)); at = skip(at))
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
    return at;
}

static char *join_key(const char *table, const char *from, const char *to)
{
    char *key = xasprintf("%s%s%.*s", table, *table ? "." : "", (int)(to - from), from), *end = key;

    for (const char *c = key; *c; c++)
        if (!strchr(" \t\r\"'[]", *c))
            *end++ = *c;
    *end = '\0';
    return key;
}

/* An inline table on the way to the key is read as if it had a heading. */
static char *find_in(const char *at, const char *key)
{
    AUTO_FREE char *table = xstrdup("");

    while (*(at += strspn(at, " \t\r\n,"))) {
        const char *end = *at == '#' || *at == '}' ? skip(at) : skip_to(at, "=#\n");
        AUTO_FREE char *name = join_key(*at == '[' ? "" : table, at, end);

        if (*at == '}')
            *(strrchr(table, '.') ?: table) = '\0';
        if (*at == '[')
            spec_set(&table, name);
        if (*at == '}' || *end != '=') {
            at = end;
            continue;
        }
        at = end + 1 + strspn(end + 1, " \t");
        end = skip_to(at, "#\r\n,}");
        if (strcmp(name, key) == 0)
            return must(strndup(at, (size_t)(end - at)));
        if (*at == '{' && text_starts_with(key, name) && key[strlen(name)] == '.') {
            spec_set(&table, name);
            end = at + 1;
        }
        at = end;
    }
    return NULL;
}

static int find_in_file(const char *path, const char *key, struct toml_value *value,
                        struct error *error)
{
    AUTO_FREE char *text = NULL;
    struct stat status;
    int err =
        stat(path, &status) == 0 && S_ISDIR(status.st_mode) ? 0 : plan_read(path, &text, error);

    if (err || !text)
        return err;
    char *found = find_in(text + (text_starts_with(text, UTF8_MARK) ? strlen(UTF8_MARK) : 0), key);

    if (found) {
        toml_value_free(value);
        *value = (struct toml_value){found, xstrdup(path)};
    }
    return 0;
}

int toml_find(const char *const *patterns, const char *left_out, const char *key,
              struct toml_value *value, struct error *error)
{
    int err = 0;

    for (; !err && *patterns; patterns++) {
        AUTO(globfree) glob_t files = {0};

        (void)glob(*patterns, 0, NULL, &files);
        for (size_t i = 0; !err && i < files.gl_pathc; i++)
            if (strcmp(files.gl_pathv[i], left_out) != 0)
                err = find_in_file(files.gl_pathv[i], key, value, error);
    }
    return err;
}

char *toml_next_string(const char **rest)
{
    const char *at = *rest ?: "";

    while (*at && *at != '"' && *at != '\'')
        at = skip(at);
    if (!*at)
        return NULL;
    *rest = skip(at);
    at += strspn(at, "\"'") == 3 ? 3 : 1;
    return must(strndup(at, strcspn(at, "\"'")));
}
