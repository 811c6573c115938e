#include "truststore/mirror.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/file.h"
#include "protocol/truststore_link.h"
#include "truststore/formats.h"

#define DEPTH_MAX 8
#define DRAFT "." AUTHORITY_FILE ".new"
#define CHANGES (IN_CREATE | IN_DELETE | IN_MOVE | IN_CLOSE_WRITE | IN_ATTRIB)
#define OPENING (O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

/* One name in one directory. */
struct entry {
    int directory;
    const char *name;
    struct statx status;    /* its mode is 0 if there is none */
    struct content content; /* of a file, or a link's target */
    bool is_authoritys;
};

static void entry_free(struct entry *entry)
{
    content_free(&entry->content);
}

static void note(struct mirroring *mirroring, bool has_failed)
{
    mirroring->error = mirroring->error ?: has_failed ? errno : 0;
}

static int read_content(int fd, struct content *content)
{
    return errno = -file_read_fd(fd, TRUSTSTORE_MIB << 20, &content->at, &content->len);
}

/* Returns false if it is there, and cannot be read. */
static bool look_at(int directory, const char *name, struct entry *entry)
{
    char target[PATH_MAX] = "";

    *entry = (struct entry){.directory = directory, .name = name};
    if (statx(directory, name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &entry->status) < 0)
        return errno == ENOENT;
    if (S_ISLNK(entry->status.stx_mode)) {
        if (readlinkat(directory, name, target, sizeof(target) - 1) < 0)
            return false;
        entry->content = (struct content){xstrdup(target), strlen(target)};
    }
    entry->is_authoritys = fnmatch(AUTHORITY_FILES, name, FNM_CASEFOLD) == 0 ||
                           fnmatch(AUTHORITY_FILES, target, FNM_CASEFOLD) == 0;
    if (!S_ISREG(entry->status.stx_mode))
        return true;
    AUTO_FD int file = openat(directory, name, O_RDONLY | OPENING);

    return file >= 0 && read_content(file, &entry->content) == 0;
}

static bool is_same_kind(const struct entry *a, const struct entry *b)
{
    return (a->status.stx_mode & S_IFMT) == (b->status.stx_mode & S_IFMT);
}

static bool is_alike(const struct entry *real, const struct entry *copy)
{
    AUTO(content_free) struct content with = {0};
    AUTO(content_free) struct content without = {0};

    if (!is_same_kind(real, copy) || !real->content.at)
        return is_same_kind(real, copy);
    return content_equals(&real->content, &copy->content) ||
           (S_ISREG(real->status.stx_mode) &&
            ((formats_add(&real->content, &with) && content_equals(&with, &copy->content)) ||
             (formats_remove(&copy->content, &without) &&
              content_equals(&without, &real->content))));
}

static bool give_owner(int directory, const char *name, const struct statx *like)
{
    return fchownat(directory, name, like->stx_uid, like->stx_gid, AT_SYMLINK_NOFOLLOW) == 0 &&
           (S_ISLNK(like->stx_mode) ||
            fchmodat(directory, name, like->stx_mode & (S_ISDIR(like->stx_mode) ? 07777 : 0777),
                     0) == 0);
}

/* Whole or not at all, since a client or a commit may read it at any time. */
static bool put(const struct entry *from, const struct content *content, const struct entry *to)
{
    const struct statx_timestamp *time = &from->status.stx_mtime;
    struct timespec times[] = {{0, UTIME_OMIT}, {time->tv_sec, time->tv_nsec}};
    bool is_link = S_ISLNK(from->status.stx_mode);

    unlinkat(to->directory, DRAFT, 0);
    AUTO_FD int file =
        is_link ? -1 : openat(to->directory, DRAFT, O_WRONLY | O_CREAT | O_EXCL | OPENING, 0600);
    bool is_put =
        (is_link ? symlinkat(content->at, to->directory, DRAFT) == 0
                 : file >= 0 && !(errno = -file_write_fd(file, content->at, content->len))) &&
        give_owner(to->directory, DRAFT, &from->status) &&
        utimensat(to->directory, DRAFT, times, AT_SYMLINK_NOFOLLOW) == 0 &&
        renameat(to->directory, DRAFT, to->directory, to->name) == 0;
    int error = errno;

    if (!is_put)
        unlinkat(to->directory, DRAFT, 0);
    errno = error;
    return is_put;
}

/* A lease makes others wait meanwhile, and is refused while a tool is still writing the file. */
static void add_authority(int directory, const char *name, struct mirroring *mirroring)
{
    AUTO(entry_free) struct entry seen = {0};
    AUTO(content_free) struct content now = {0};
    AUTO(content_free) struct content with = {0};

    if (!look_at(directory, name, &seen) || !S_ISREG(seen.status.stx_mode) ||
        !formats_add(&seen.content, &with))
        return;
    AUTO_FD int file = openat(directory, name, O_RDWR | OPENING);
    bool is_alone = file >= 0 && (fcntl(file, F_SETLEASE, F_WRLCK) == 0 || errno != EAGAIN);

    if (!is_alone || read_content(file, &now) || !content_equals(&now, &seen.content))
        mirroring->must_repeat = true;
    else
        note(mirroring, pwrite(file, with.at, with.len, 0) != (ssize_t)with.len ||
                            ftruncate(file, (off_t)with.len) < 0);
}

static void list(int directory, int watch, struct texts *names, struct mirroring *mirroring)
{
    int fd = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = fd < 0 ? NULL : must(fdopendir(fd));

    note(mirroring, !stream || fchdir(fd) < 0 || inotify_add_watch(watch, ".", CHANGES) < 0);
    for (const struct dirent *entry; stream && (entry = readdir(stream));) {
        if (names->count == (size_t)2 * TRUSTSTORE_FILES)
            mirroring->error = ENOSPC;
        else if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            ARRAY_ADD(names, xstrdup(entry->d_name));
    }
    if (stream)
        closedir(stream);
}

/* NOLINTBEGIN(misc-no-recursion): DEPTH_MAX bounds it */
static void mirror_directory(int real, int copy, int depth, struct mirroring *mirroring);

static void descend(const struct entry *real, const struct entry *copy, int depth,
                    struct mirroring *mirroring)
{
    AUTO_FD int below_real = openat(real->directory, real->name, O_PATH | O_DIRECTORY | OPENING);
    AUTO_FD int below_copy = openat(copy->directory, copy->name, O_PATH | O_DIRECTORY | OPENING);

    if (depth == DEPTH_MAX)
        mirroring->error = ELOOP;
    else
        mirror_directory(below_real, below_copy, depth + 1, mirroring);
}

static void make_alike(struct entry *real, struct entry *copy, int depth,
                       struct mirroring *mirroring)
{
    const struct entry *from = mirroring->is_outward ? copy : real,
                       *to = mirroring->is_outward ? real : copy;
    const struct statx *wanted = &from->status, *had = &to->status;
    AUTO(content_free) struct content stripped = {0};

    if (had->stx_mode && !is_same_kind(from, to) && (wanted->stx_mode || !mirroring->only_adds)) {
        if (S_ISDIR(had->stx_mode))
            descend(real, copy, depth, mirroring); /* which empties it */
        unlinkat(to->directory, to->name, S_ISDIR(had->stx_mode) ? AT_REMOVEDIR : 0);
    }
    bool has_other_owner = wanted->stx_mode != had->stx_mode || wanted->stx_uid != had->stx_uid ||
                           wanted->stx_gid != had->stx_gid;

    if (S_ISDIR(wanted->stx_mode)) {
        if (has_other_owner)
            note(mirroring, (mkdirat(to->directory, to->name, 0700) < 0 && errno != EEXIST) ||
                                !give_owner(to->directory, to->name, wanted));
        descend(real, copy, depth, mirroring);
    } else if (from->content.at && (has_other_owner || !is_alike(real, copy))) {
        bool strips = mirroring->is_outward && S_ISREG(wanted->stx_mode);

        if (!strips || formats_remove(&from->content, &stripped))
            note(mirroring, !put(from, strips ? &stripped : &from->content, to));
    }
}

static int compare(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Either may be negative, for one that is not there. */
static void mirror_directory(int real, int copy, int depth, struct mirroring *mirroring)
{
    AUTO(texts_free) struct texts names = {0};

    if (real >= 0)
        list(real, mirroring->real_watch, &names, mirroring);
    if (copy >= 0)
        list(copy, mirroring->copy_watch, &names, mirroring);
    if (names.count > 0)
        qsort(names.at, names.count, sizeof(*names.at), compare);
    for (size_t i = 0; i < names.count; i++) {
        AUTO(entry_free) struct entry in_real = {.directory = -1, .name = names.at[i]};
        AUTO(entry_free) struct entry in_copy = {.directory = -1, .name = names.at[i]};

        if (i > 0 && strcmp(names.at[i], names.at[i - 1]) == 0)
            continue;
        bool is_read = (real < 0 || look_at(real, names.at[i], &in_real)) &&
                       (copy < 0 || look_at(copy, names.at[i], &in_copy));
        /* What the operator has mounted there is not the sandbox's to replace. */
        bool is_mounted =
            mirroring->is_outward && (in_real.status.stx_attributes & STATX_ATTR_MOUNT_ROOT);

        note(mirroring, !is_read);
        if (is_read && !is_mounted && !in_copy.is_authoritys && !in_real.is_authoritys)
            make_alike(&in_real, &in_copy, depth, mirroring);
        if (copy >= 0 && formats_is_bundle(names.at[i]))
            add_authority(copy, names.at[i], mirroring);
    }
}
/* NOLINTEND(misc-no-recursion) */

void mirror(int real, int copy, struct mirroring *mirroring)
{
    mirror_directory(real, copy, 0, mirroring);
}
