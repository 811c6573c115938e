#include "base/util.h"

#include <stdarg.h>
#include <sys/random.h>
#include <time.h>

void *must(void *allocated)
{
    if (!allocated) {
        fputs("postern: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

void *xcalloc(size_t count, size_t size)
{
    return must(calloc(count ? count : 1, size ? size : 1));
}

void *xreallocarray(void *old, size_t count, size_t size)
{
    return must(reallocarray(old, count ? count : 1, size ? size : 1));
}

char *xstrdup(const char *text)
{
    return must(strdup(text));
}

char *xasprintf(const char *format, ...)
{
    char *text = NULL;
    va_list args;

    va_start(args, format);
    int len = vasprintf(&text, format, args);
    va_end(args);
    return must(len < 0 ? NULL : text);
}

bool text_copy(char *to, size_t size, const char *from)
{
    size_t len = strnlen(from, size - 1);

    memcpy(to, from, len);
    to[len] = '\0';
    return from[len] == '\0';
}

bool text_equals(const char *text, const char *other)
{
    return text && other && strcmp(text, other) == 0;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t len = strlen(text), suffix_len = strlen(suffix);

    return len >= suffix_len && strcmp(text + len - suffix_len, suffix) == 0;
}

static char *escape(const char *bytes, size_t len, bool backslashes_too)
{
    char *escaped = xcalloc(len + 1, 4);
    char *end = escaped;

    for (size_t i = 0; i < len; i++) {
        unsigned char c = bytes[i];

        if (c >= ' ' && c <= '~' && !(backslashes_too && c == '\\'))
            *end++ = (char)c;
        else
            end += snprintf(end, 5, "\\x%02x", c);
    }
    return escaped;
}

char *text_escape(const char *bytes, size_t len)
{
    return escape(bytes, len, true);
}

char *text_show(const char *bytes, size_t len)
{
    return escape(bytes, len, false);
}

void text_append(char **text, const char *more)
{
    size_t len = *text ? strlen(*text) : 0, more_size = strlen(more) + 1;
    char *longer = xreallocarray(NULL, len + more_size, 1);

    memcpy(mempcpy(longer, *text ?: "", len), more, more_size);
    free(*text);
    *text = longer;
}

/* Reads the digits at *text, and moves past them. */
static int read_digits(const char **text, uint64_t *number)
{
    const char *at = *text;
    uint64_t value = 0;

    for (; *at >= '0' && *at <= '9'; at++)
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, *at - '0', &value))
            return -ERANGE;
    if (at == *text)
        return -EINVAL;
    *text = at;
    *number = value;
    return 0;
}

int parse_number(const char *text, uint64_t max, uint64_t *number)
{
    uint64_t value = 0;
    int err = read_digits(&text, &value);

    if (err || *text)
        return err ? err : -EINVAL;
    if (value > max)
        return -ERANGE;
    *number = value;
    return 0;
}

int parse_duration(const char *text, uint64_t *seconds)
{
    static const char units[] = "smhd";
    static const uint64_t unit_seconds[] = {1, 60, 3600, 86400};
    uint64_t total = 0;

    if (parse_number(text, UINT32_MAX, seconds) == 0)
        return 0;
    do {
        uint64_t count = 0;
        int err = read_digits(&text, &count);
        const char *unit = !err && *text ? strchr(units, *text++) : NULL;

        if (!unit)
            return err ? err : -EINVAL;
        if (count > UINT32_MAX)
            return -ERANGE;
        total += count * unit_seconds[unit - units];
        if (total > UINT32_MAX)
            return -ERANGE;
    } while (*text);
    *seconds = total;
    return 0;
}

uint64_t boot_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

uint64_t boot_time_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec - boot_ns();
}

uint64_t random_u64(void)
{
    uint64_t value = 0;

    while (getrandom(&value, sizeof(value), 0) != sizeof(value))
        if (errno != EINTR)
            abort();
    return value;
}

int fail(struct error *error, int code, const char *format, ...)
{
    struct error fresh; /* the arguments may point into `error` */
    va_list args;

    va_start(args, format);
    vsnprintf(fresh.text, sizeof(fresh.text), format, args);
    va_end(args);
    text_copy(error->text, sizeof(error->text), fresh.text);
    return code;
}

const char *errno_text(int code)
{
    return code == -ESPIPE ? "it is a pipe, and a file is needed" : strerror(-code);
}

int fail_errno(struct error *error, int code, const char *format, ...)
{
    struct error what;
    va_list args;

    va_start(args, format);
    vsnprintf(what.text, sizeof(what.text), format, args);
    va_end(args);
    return fail(error, code, "%s: %s", what.text, errno_text(code));
}

void say(const char *format, ...)
{
    char line[4096];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    fprintf(stderr, "postern: %s\n", line);
}

void say_lines(const char *prefix, const char *lines)
{
    for (const char *end; lines && *lines; lines = end + (*end != '\0')) {
        end = strchrnul(lines, '\n');
        say("%s%.*s", prefix, (int)(end - lines), lines);
    }
}
