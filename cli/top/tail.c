#include "cli/top/tail.h"

#include <sys/param.h>

#include "cli/history.h"
#include "cli/top/rows.h"

#define SHARE_MIN 2048
#define LINE_BYTES_MAX (32 << 10) /* with the most labels */

static char *path_of(const struct watched *sandbox)
{
    return xasprintf(PATH_EVENTS "/%s" LOGFILE_CURRENT, sandbox->name);
}

static void note_file(struct watched *sandbox, const struct stat *status)
{
    if (status->st_ino != sandbox->inode || status->st_size < sandbox->offset) {
        sandbox->has_skipped |= sandbox->inode != 0; /* the end of the file that was rolled away */
        sandbox->offset = 0;
    }
    sandbox->inode = status->st_ino;
    sandbox->size = status->st_size;
}

static size_t backlog_of(const struct watched *sandbox)
{
    return sandbox->has_ended ? 0 : (size_t)(sandbox->size - sandbox->offset);
}

/* Returns whether it is of this run. Earlier sandboxes of the same name wrote to the file too. */
static bool take_line(struct board *board, struct watched *sandbox, const char *line, size_t len)
{
    AUTO_JSON json_object *record = json_parse(line, len);
    char run[LOGFILE_RUN_SIZE];

    if (json_get_int(record, "format", 0) != LOGFILE_FORMAT ||
        !text_equals(json_get_text(record, "run"), logfile_run(sandbox->id, run)))
        return false;
    sandbox->has_skipped |= json_get_int(record, "dropped", 0) > 0;
    rows_take(board, sandbox, record);
    return true;
}

/* Returns how many bytes that took. */
static size_t read_latest(struct board *board, struct watched *sandbox, size_t share)
{
    AUTO_FREE char *path = path_of(sandbox);
    AUTO_FILE FILE *file = NULL;
    struct stat status;

    if (history_open(path, &file, &status))
        return 0;
    note_file(sandbox, &status);
    size_t backlog = backlog_of(sandbox);
    size_t len = backlog - MIN(backlog, share) > LINE_BYTES_MAX ? share + LINE_BYTES_MAX : backlog;
    AUTO_FREE char *text = xreallocarray(NULL, len + 1, 1);

    if (pread(fileno(file), text, len, sandbox->size - (off_t)len) != (ssize_t)len)
        return 0;
    const char *cut = len > share ? memrchr(text, '\n', len - share) : NULL;
    const char *start = cut ? cut + 1 : text, *line = start;

    for (char *end; (end = memchr(line, '\n', (size_t)(text + len - line))); line = end + 1) {
        *end = '\0';
        if (take_line(board, sandbox, line, (size_t)(end - line)) && cut && line == start)
            sandbox->has_skipped = true;
    }
    sandbox->offset = sandbox->size - (text + len - line);
    return (size_t)(text + len - start);
}

void tail_read(struct board *board, size_t bytes)
{
    size_t count = board->sandboxes.count, waiting = 0, used = 0;

    ARRAY_EACH (sandbox, &board->sandboxes) {
        AUTO_FREE char *path = path_of(*sandbox);
        struct stat status;

        if (logfile_takes_name((*sandbox)->name) && lstat(path, &status) == 0)
            note_file(*sandbox, &status);
        else
            (*sandbox)->size = (*sandbox)->offset;
        /* The quiet ones come first, with up to half. */
        if (backlog_of(*sandbox) > 0 && backlog_of(*sandbox) <= SHARE_MIN && used < bytes / 2)
            used += read_latest(board, *sandbox, SHARE_MIN);
        waiting += backlog_of(*sandbox) > 0;
    }
    for (size_t step = 0; step < count && waiting > 0 && used < bytes; step++) {
        struct watched *sandbox = board->sandboxes.at[board->next_tail++ % count];

        if (backlog_of(sandbox) == 0)
            continue;
        used += read_latest(board, sandbox, MAX((bytes - used) / waiting, SHARE_MIN));
        waiting--;
    }
}
