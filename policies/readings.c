#include "policies/readings.h"

#include <ctype.h>

/* Each changes a path in place, and never makes it longer. */
typedef void way(char *path);

/* The number in `count` hexadecimal digits, or -1. */
static long hex_at(const char *at, size_t count)
{
    char digits[5] = "";

    for (size_t i = 0; i < count; i++)
        if (!isxdigit((unsigned char)(digits[i] = at[i])))
            return -1;
    return strtol(digits, NULL, 16);
}

/* A NUL, at which some servers stop, stands as another control character. */
static void decode(char *path, const char *only, const char *never)
{
    char *to = path;

    while (*path) {
        bool is_wide = *path == '%' && tolower((unsigned char)path[1]) == 'u';
        long byte = *path == '%' ? hex_at(path + 1 + is_wide, is_wide ? 4 : 2) : -1;

        byte = byte ?: '\n';
        if (byte < 0 || byte > 0xff || (only && !strchr(only, (int)byte)) ||
            strchr(never, (int)byte)) {
            *to++ = *path++;
            continue;
        }
        *to++ = (char)byte;
        path += is_wide ? 6 : 3;
    }
    *to = '\0';
}

static void decode_all(char *path)
{
    decode(path, NULL, "");
}

static void decode_all_but_slashes(char *path)
{
    decode(path, NULL, "/\\");
}

static void decode_dots(char *path)
{
    decode(path, ".", "");
}

static void decode_slashes(char *path)
{
    decode(path, "/", "");
}

/* Jetty works a digit out from a character's bits, and so takes %2> for a dot. */
static int loose_digit(char c)
{
    int digit = (c & 0x1f) + (c >> 6 & 3) * 0x19 - 0x10;

    return c > ' ' && digit >= 0 && digit < 16 ? digit : -1;
}

static void mend_escapes(char *path)
{
    while ((path = strchr(path, '%')) && *++path)
        if (hex_at(path, 2) < 0 && loose_digit(path[0]) >= 0 && loose_digit(path[1]) >= 0)
            for (int i = 0; i < 2; i++)
                path[i] = "0123456789ABCDEF"[loose_digit(path[i])];
}

/* Windows takes some hundreds of such characters for those of ASCII that they look like. */
static bool has_wide_escape(const char *path)
{
    while ((path = strcasestr(path, "%u")))
        if (hex_at(path += 2, 4) > 0xff)
            return true;
    return false;
}

static void drop_leading_blanks(char *path)
{
    char *to = path;

    for (const char *start = path; *path; path++)
        if (*path != ' ' || to == start || to[-1] != '/')
            *to++ = *path;
    *to = '\0';
}

static void turn_backslashes(char *path)
{
    while ((path = strchr(path, '\\')))
        *path = '/';
}

static void decode_overlong(char *path)
{
    char *to = path;

    for (; *path; path++) {
        bool is_longer = (*path & 0xff) == 0xe0 && (path[1] & 0xfe) == 0x80;

        path += is_longer;
        bool is_overlong = (is_longer || (*path & 0xfe) == 0xc0) && path[1];

        *to = (char)(is_overlong ? ((*path & 1) << 6 | (path[1] & 0x3f)) ?: '\n' : *path);
        path += is_overlong;
        to++;
    }
    *to = '\0';
}

static void drop_controls(char *path)
{
    char *to = path;

    for (; *path; path++)
        if (!iscntrl((unsigned char)*path))
            *to++ = *path;
    *to = '\0';
}

/* What has been decoded can be taken for the start of a query, or for the end of the line. */
static void stop_early(char *path)
{
    while (*path && !iscntrl((unsigned char)*path) && *path != '?' && *path != '#')
        path++;
    *path = '\0';
}

static void merge_slashes(char *path)
{
    char *to = path;

    for (; *path; path++)
        if (*path != '/' || path[1] != '/')
            *to++ = *path;
    *to = '\0';
}

/* To a parser of URLs, what follows two slashes at the start is a host. */
static void drop_host(char *path)
{
    const char *host = path + strspn(path, "/"), *rest = strchr(host, '/') ?: "/";

    if (host > path + 1)
        memmove(path, rest, strlen(rest) + 1);
}

/* Keeps of each segment what `kept` says. */
static void shorten_segments(char *path, size_t (*kept)(const char *segment, size_t len))
{
    char *to = path;

    for (size_t len; *path; path += len) {
        len = strcspn(++path, "/");
        size_t kept_len = kept(path, len);

        *to++ = '/';
        to = (char *)memmove(to, path, kept_len) + kept_len;
    }
    *to = '\0';
}

static size_t before_parameters(const char *segment, size_t len)
{
    const char *semicolon = memchr(segment, ';', len);

    return semicolon ? (size_t)(semicolon - segment) : len;
}

static void drop_parameters(char *path)
{
    shorten_segments(path, before_parameters);
}

/* Windows drops dots and spaces from the end, and some take more than two dots for two. */
static size_t before_padding(const char *segment, size_t len)
{
    while (len > 0 && (segment[len - 1] == '.' || segment[len - 1] == ' '))
        len--;
    return len > 0 || segment[0] != '.' ? len : 1 + (segment[1] == '.');
}

static void drop_padding(char *path)
{
    shorten_segments(path, before_padding);
}

/* Above the root it leaves nothing. */
static void resolve_dots(char *path)
{
    char *start = path, *to = path;

    for (size_t len; *path; path += len) {
        len = 1 + strcspn(path + 1, "/");
        bool is_dots = len > 1 && len <= 3 && strspn(path + 1, ".") == len - 1;

        if (!is_dots)
            to = (char *)memmove(to, path, len) + len;
        else if (len == 3 && !(to = memrchr(start, '/', (size_t)(to - start))))
            break;
        else if (!path[len])
            *to++ = '/';
    }
    *(to ?: start) = '\0';
}

bool readings_list(const char *path, size_t len, struct texts *readings)
{
    static way *const ways[] = {decode_all,         decode_all_but_slashes,
                                decode_dots,        decode_slashes,
                                decode_overlong,    turn_backslashes,
                                drop_controls,      stop_early,
                                merge_slashes,      drop_host,
                                drop_parameters,    drop_padding,
                                resolve_dots,       mend_escapes,
                                drop_leading_blanks};

    ARRAY_ADD(readings, must(strndup(path, len)));
    for (size_t i = 0; i < readings->count * COUNT(ways); i++) {
        AUTO_FREE char *reading = xstrdup(readings->at[i / COUNT(ways)]);

        ways[i % COUNT(ways)](reading);
        if (has_wide_escape(reading))
            return false;
        if (texts_has(readings, reading))
            continue;
        if (!reading[0] || readings->count == READINGS_MAX)
            return false;
        ARRAY_ADD(readings, TAKE(reading));
    }
    return true;
}
