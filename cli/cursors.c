#include "cli/cursors.h"

#include <sys/stat.h>

#include "base/file.h"
#include "cli/history.h"

/* More than the largest log needs: a million files, with the longest names. */
#define FILE_BYTES_MAX (512U << 20)

static char *path_of(const struct cursors *cursors, const char *name)
{
    return xasprintf("%s/%s", cursors->directory, name);
}

char *cursors_get(const struct cursors *cursors, const char *name)
{
    AUTO_FREE char *path = path_of(cursors, name);
    const char *cursor = json_get_text(cursors->by_path, path);

    return cursor ? xstrdup(cursor) : NULL;
}

void cursors_set(struct cursors *cursors, const char *name, const char *cursor)
{
    AUTO_FREE char *path = path_of(cursors, name);

    json_set_text(cursors->by_path, path, cursor);
}

static bool drop_if_gone(struct cursors *cursors, const char *path)
{
    AUTO_FREE char *current = xasprintf("%s" LOGFILE_CURRENT, path);
    AUTO_FREE char *old = xasprintf("%s" LOGFILE_OLD, path);

    /* In this order, since the first is renamed to the second. */
    if (!json_get_text(cursors->by_path, path) || access(current, F_OK) == 0 ||
        access(old, F_OK) == 0)
        return false;
    json_object_object_del(cursors->by_path, path);
    return true;
}

size_t cursors_prune(struct cursors *cursors, const char *name)
{
    AUTO_FREE char *start = path_of(cursors, name ?: "");
    size_t count = 0;

    if (name)
        return drop_if_gone(cursors, start);
    json_object_object_foreach (cursors->by_path, path, cursor)
        count += text_starts_with(path, start) && drop_if_gone(cursors, path);
    return count;
}

int cursors_save(const struct cursors *cursors)
{
    if (!cursors->file)
        return 0;
    const char *text = json_line(cursors->by_path);
    int err = file_replace_durably(cursors->file, text, strlen(text), 0600);

    if (err)
        say("cannot write %s: %s", cursors->file, strerror(-err));
    return err;
}

/* Whether the log has let go of a file that was written after this reader last ran. */
static bool was_overtaken(const struct cursors *cursors)
{
    char times[2][LOGFILE_TIME_SIZE];
    struct stat own, trimmed;

    return stat(cursors->file, &own) == 0 && own.st_size > 0 &&
           lstat(PATH_LOG "/" LOGFILE_TRIMMED, &trimmed) == 0 &&
           strcmp(logfile_time_of(trimmed.st_mtim, times[0]),
                  logfile_time_of(own.st_mtim, times[1])) >= 0;
}

static bool is_ours(json_object *stored)
{
    if (!json_object_is_type(stored, json_type_object))
        return false;
    json_object_object_foreach (stored, path, cursor)
        if (!text_starts_with(path, PATH_LOG "/") || !json_text(cursor))
            return false;
    return true;
}

/* It is written at once, so that nothing is printed whose place cannot be kept. */
int cursors_load(struct cursors *cursors, const char *name)
{
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    int err = cursors->file ? file_read(cursors->file, FILE_BYTES_MAX, &text, &len) : 0;

    if (err && err != -ENOENT) {
        say("cannot read %s: %s", cursors->file, errno_text(err));
        return err;
    }
    cursors->by_path = len > 0 ? json_parse(text, len) : json_new();
    if (!is_ours(cursors->by_path)) {
        say("%s is no cursor file, and was left alone", cursors->file);
        return -EBADMSG;
    }
    if (cursors_prune(cursors, name) > 0 || (cursors->file && !name && was_overtaken(cursors)))
        history_warn_of_gap(name ?: "some sandboxes");
    return cursors_save(cursors);
}
