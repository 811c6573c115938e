/*
 * Conventions: functions return zero or a negative errno and write out-parameters only on
 * success. Locals own resources through the AUTO_ attributes, and hand them over with TAKE.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define AUTO(cleaner) __attribute__((cleanup(cleaner)))

/* For the parameters that a callback is given and does not need. */
#define UNUSED __attribute__((unused))
#define NS_PER_S 1000000000ULL

/* Exit statuses. */
enum {
    STATUS_OK,
    STATUS_FAILED,
    STATUS_USAGE
};
#define STATUS_SIGNAL 128 /* plus its number */

/* What a shell makes of a status from wait(). */
static inline int status_of_child(int status)
{
    return WIFEXITED(status) ? WEXITSTATUS(status) : STATUS_SIGNAL + WTERMSIG(status);
}

static inline void free_at(void *pointer)
{
    free(*(void **)pointer);
}

/* Keeps errno, so that `return -errno` is safe beside an AUTO_FD. */
static inline void close_at(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

static inline void fclose_at(FILE **file)
{
    if (*file)
        fclose(*file);
}

#define AUTO_FREE AUTO(free_at)
#define AUTO_FD AUTO(close_at)
#define AUTO_FILE AUTO(fclose_at)

#define TAKE(pointer)                                                                              \
    ({                                                                                             \
        __typeof__(pointer) taken = (pointer);                                                     \
        (pointer) = NULL;                                                                          \
        taken;                                                                                     \
    })

static inline int take_fd(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

/* These end the process when memory runs out: the kernel goes on enforcing without it. */
void *must(void *allocated) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xreallocarray(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) PRINTF(1) __attribute__((returns_nonnull));

/* Copies as much as fits, always terminated. Returns whether all of it did. */
bool text_copy(char *to, size_t size, const char *from);
/* False if either is NULL. */
bool text_equals(const char *text, const char *other);
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* Printable ASCII only: any other byte, and a backslash, becomes \xNN. The caller frees it. */
char *text_escape(const char *bytes, size_t len);
/* The same for people, who need not read it back: a backslash stays as it was typed. */
char *text_show(const char *bytes, size_t len);
/* `*text` may be NULL. */
void text_append(char **text, const char *more);
/* Decimal digits only, at most `max`. */
int parse_number(const char *text, uint64_t max, uint64_t *number);
/* "90", "90s", "10m", "1h30m", "2d". */
int parse_duration(const char *text, uint64_t *seconds);

/* CLOCK_BOOTTIME, the clock of every deadline and expiry. */
uint64_t boot_ns(void);
/* What to add to that for the time of day. It changes when the clock is set. */
uint64_t boot_time_ns(void);
uint64_t random_u64(void);

/* A failure in words, for the user. */
struct error {
    char text[1024];
};

/* Describes a failure and returns `code`, a negative errno. */
int fail(struct error *error, int code, const char *format, ...) PRINTF(3);
/* strerror() for a negative errno, in better words for what base/file.h means by -ESPIPE. */
const char *errno_text(int code);
/* As fail(), with ": " and the text of `code` added. */
int fail_errno(struct error *error, int code, const char *format, ...) PRINTF(3);

/* Such a failure says nothing of what was asked for, and may have passed at the next try. */
static inline bool is_shortage(int code)
{
    return code == -EMFILE || code == -ENFILE || code == -ENOMEM;
}

/* Writes "postern: ...\n" to stderr. */
void say(const char *format, ...) PRINTF(1);
/* The same for each line of a text, which may be NULL. */
void say_lines(const char *prefix, const char *lines);
