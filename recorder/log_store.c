/*
 * A file is opened for each record, so thousands of sandboxes hold no descriptor here, and an
 * operator may delete any file at any time.
 */
#include "recorder/log_store.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/file.h"
#include "protocol/recorder_link.h"

/* Each of a sandbox's files may take this part of the whole. */
#define FILE_SHARE 32
/* A file counts as whole blocks, which bounds the number of files too. */
#define BLOCK_BYTES 4096
#define MENDING_GAP_NS (10 * NS_PER_S)

static struct {
    uint64_t max_bytes, used_bytes;
    bool is_measured;
    uint64_t may_ask_ns; /* for the daemon to mend the directories */
    int trouble;
} state;

struct log_file {
    const char *path;
    struct stat status;
};

static uint64_t charge_for(uint64_t size)
{
    return (size + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
}

uint64_t log_store_file_max(void)
{
    return state.max_bytes / FILE_SHARE > BLOCK_BYTES ? state.max_bytes / FILE_SHARE : BLOCK_BYTES;
}

static int compare_age(const void *left, const void *right)
{
    const struct timespec *a = &((const struct log_file *)left)->status.st_mtim;
    const struct timespec *b = &((const struct log_file *)right)->status.st_mtim;

    if (a->tv_sec != b->tv_sec)
        return a->tv_sec < b->tv_sec ? -1 : 1;
    return (int)(a->tv_nsec - b->tv_nsec);
}

/* A reader that was away would otherwise never know of a name that came and went meanwhile. */
static void note_trimmed(const struct log_file *file)
{
    if (!text_starts_with(file->path, LOGFILE_RUNS) &&
        !text_starts_with(file->path, LOGFILE_TRAFFIC))
        utimensat(AT_FDCWD, LOGFILE_TRIMMED,
                  (struct timespec[]){file->status.st_mtim, file->status.st_mtim},
                  AT_SYMLINK_NOFOLLOW);
}

/* Returns what those that are left take. */
static uint64_t trim_to(const char *pattern, uint64_t goal)
{
    AUTO(globfree) glob_t found = {0};
    uint64_t used = 0;

    glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &found);

    AUTO_FREE struct log_file *files = xcalloc(found.gl_pathc, sizeof(*files));

    for (struct log_file *file = files; file < files + found.gl_pathc; file++) {
        file->path = found.gl_pathv[file - files];
        if (lstat(file->path, &file->status) == 0)
            used += charge_for((uint64_t)file->status.st_size);
    }
    qsort(files, found.gl_pathc, sizeof(*files), compare_age);
    for (size_t i = 0; i < found.gl_pathc && used > goal; i++) {
        note_trimmed(&files[i]);
        log_store_discard(files[i].path);
        used -= charge_for((uint64_t)files[i].status.st_size);
    }
    return used;
}

void log_store_trim(const char *pattern, uint64_t goal)
{
    trim_to(pattern, goal);
}

void log_store_open(uint32_t max_bytes, bool follows_failure)
{
    state.max_bytes = max_bytes;
    state.may_ask_ns = follows_failure ? boot_ns() + MENDING_GAP_NS : 0;
}

int log_store_trouble(void)
{
    return state.trouble;
}

static bool finish_write(const char *path, int err)
{
    if ((err == -ENOENT || err == -EACCES) && boot_ns() >= state.may_ask_ns)
        exit(RECORDER_NEEDS_FILES);
    if (err && !state.trouble)
        say("cannot write " PATH_LOG "/%s, so events are being lost: %s", path, strerror(-err));
    state.trouble = err;
    /* Later it goes well below the limit, so that the files are not listed for each record. */
    if (!state.is_measured || state.used_bytes > state.max_bytes)
        state.used_bytes =
            trim_to(LOGFILE_ALL, state.max_bytes - (state.is_measured ? state.max_bytes / 8 : 0));
    state.is_measured = true;
    return err == 0;
}

uint64_t log_store_size(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

void log_store_discard(const char *path)
{
    uint64_t charge = charge_for(log_store_size(path));

    if (unlink(path) == 0 && charge <= state.used_bytes)
        state.used_bytes -= charge;
}

/*
 * A recorder that was killed may have written this very line, which its time tells from all others,
 * or a part of it. `line` starts with a line end, which is needed only after such a part.
 */
static const char *part_to_add(int fd, off_t size, const char *line)
{
    off_t len = MIN(size, (off_t)strlen(line + 1));
    AUTO_FREE char *end = xcalloc((size_t)len + 1, 1);

    if (len == 0 || pread(fd, end, (size_t)len, size - len) != len)
        return line + 1;
    if (strcmp(end, line + 1) == 0)
        return "";
    return end[len - 1] == '\n' || end[len - 1] == '\0' ? line + 1 : line;
}

static int append_line(const char *path, json_object *record)
{
    AUTO_FD int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, LOGFILE_MODE);

    if (fd < 0)
        return -errno;
    AUTO_FREE char *line = xasprintf("\n%s\n", json_line(record));
    off_t size = lseek(fd, 0, SEEK_END);
    const char *added = part_to_add(fd, size, line);
    int err = file_write_fd(fd, added, strlen(added));

    /* On a full disk, half a line would be left. */
    if (err)
        return ftruncate(fd, size) < 0 ? -errno : err;
    state.used_bytes += charge_for((uint64_t)size + strlen(added)) - charge_for((uint64_t)size);
    return 0;
}

/* An empty file and a bit of its mode take no block, so a full disk can still say that it was. */
static bool mark_loss(const char *path)
{
    AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, LOGFILE_MODE);

    fchmod(fd, LOGFILE_MODE | LOGFILE_LOSS_MARK);
    return false;
}

bool log_store_append(const char *path, json_object *record)
{
    return finish_write(path, append_line(path, record)) || mark_loss(path);
}

bool log_store_roll(const char *directory, const char *name, json_object *record)
{
    AUTO_FREE char *path = xasprintf("%s/%s" LOGFILE_CURRENT, directory, name);

    if (log_store_size(path) + strlen(json_line(record)) >= log_store_file_max()) {
        AUTO_FREE char *old = xasprintf("%s/%s" LOGFILE_OLD, directory, name);

        log_store_discard(old);
        rename(path, old);
    }
    return log_store_append(path, record);
}

bool log_store_replace(const char *path, const char *text)
{
    uint64_t before = charge_for(log_store_size(path));
    int err = file_replace(path, text, strlen(text), LOGFILE_MODE);

    if (!err)
        state.used_bytes +=
            charge_for(strlen(text)) - (before < state.used_bytes ? before : state.used_bytes);
    return finish_write(path, err) || mark_loss(path);
}
