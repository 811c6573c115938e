/*
 * A rule's path, a line break, and a request's. What an allow rule passes, the same rule as a
 * denial refuses; and nothing is judged that a server could lead out of its directory.
 */
#include <assert.h>

#include "policies/paths.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char *normalise(const char *path, size_t len, bool is_rule)
{
    AUTO_FREE char *normal = xcalloc(PATH_NORMAL_SIZE(len), 1);

    return len == 0 || *path != '/' || path_normalise(path, len, is_rule, normal) ? NULL
                                                                                  : TAKE(normal);
}

static char *decode(const char *path)
{
    char *decoded = xcalloc(strlen(path) + 2, 1), *to = decoded;

    for (; *path; path += *path == '%' ? 3 : 1)
        *to++ = *path == '%' ? (char)strtol((char[]){path[1], path[2], '\0'}, NULL, 16) : *path;
    return decoded;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data, *line = memchr(text, '\n', size);

    if (!line)
        return 0;
    AUTO_FREE char *sent = must(strndup(line + 1, size - (size_t)(line + 1 - text)));
    AUTO_FREE char *rule = normalise(text, (size_t)(line - text), true);
    AUTO_FREE char *path = normalise(sent, strlen(sent), false);

    if (!rule || !path)
        return 0;
    AUTO_FREE char *again = normalise(path, strlen(path), false);
    AUTO_FREE char *judged = decode(path), *served = decode(sent);

    assert(again && strcmp(again, path) == 0 && strcmp(judged, served) == 0);
    served[strlen(served)] = '/';
    assert(!strstr(served, "/../") && !strstr(served, "/./") && !strstr(served, "/..;") &&
           !strchr(served, '\\'));
    for (enum path_reading reading = READ_AS_SENT; reading <= READ_SLASHES_DECODED; reading++)
        assert((!path_matches(rule, path, reading, PATH_ALLOWS) ||
                path_matches(rule, path, reading, PATH_ALLOWS_GIT)) &&
               (!path_matches(rule, path, reading, PATH_ALLOWS_GIT) ||
                path_matches(rule, path, reading, PATH_DENIES)));
    return 0;
}
