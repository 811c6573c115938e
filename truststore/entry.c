#include "truststore/entry.h"

#include <fcntl.h>
#include <sha1.h>

#include "base/file.h"
#include "protocol/truststore_link.h"
#include "truststore/formats.h"

#define DRAFT "." AUTHORITY_FILE ".new"
#define OPENING (O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

void entry_free(struct entry *entry)
{
    content_free(&entry->content);
}

static bool read_content(int fd, struct content *content)
{
    return fd >= 0 && file_read_fd(fd, TRUSTSTORE_BYTES_MAX, &content->at, &content->len) == 0;
}

bool entry_read(struct entry *entry)
{
    struct statx *status = &entry->status;
    char target[PATH_MAX] = "";

    if (entry->directory < 0 ||
        statx(entry->directory, entry->name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, status) < 0)
        return entry->directory < 0 || errno == ENOENT;
    entry->is_mount =
        (status->stx_attributes & STATX_ATTR_MOUNT_ROOT) && strcmp(entry->name, ".") != 0;
    if (S_ISREG(status->stx_mode)) {
        AUTO_FD int file = openat(entry->directory, entry->name, O_RDONLY | OPENING);

        return read_content(file, &entry->content);
    }
    if (!S_ISLNK(status->stx_mode)) {
        status->stx_mode = S_ISDIR(status->stx_mode) ? status->stx_mode : 0;
        return true;
    }
    ssize_t len = readlinkat(entry->directory, entry->name, target, sizeof(target) - 1);

    entry->content = (struct content){xstrdup(target), strlen(target)};
    return len > 0;
}

uint64_t entry_sum_of(uint64_t before, const void *bytes, size_t len)
{
    uint8_t digest[SHA1_DIGEST_LENGTH];
    SHA1_CTX hash;

    SHA1Init(&hash);
    SHA1Update(&hash, (const uint8_t *)&before, sizeof(before));
    SHA1Update(&hash, bytes, len);
    SHA1Final(digest, &hash);
    memcpy(&before, digest, sizeof(before));
    return before | 1;
}

/* No file gets a bit by which it would run as its owner. */
static mode_t mode_of(const struct statx *status)
{
    return status->stx_mode & (S_ISDIR(status->stx_mode) ? 07777 : 0777);
}

uint64_t entry_sum(const struct entry *entry, const struct content *content)
{
    const struct statx *status = &entry->status;
    uint32_t facts[] = {status->stx_mode & S_IFMT, mode_of(status), status->stx_uid,
                        status->stx_gid};

    return status->stx_mode ? entry_sum_of(entry_sum_of(0, facts, sizeof(facts)), content->at ?: "",
                                           content->len)
                            : 0;
}

static bool give_owner(int directory, const char *name, const struct statx *like)
{
    return fchownat(directory, name, like->stx_uid, like->stx_gid, AT_SYMLINK_NOFOLLOW) == 0 &&
           (S_ISLNK(like->stx_mode) || fchmodat(directory, name, mode_of(like), 0) == 0);
}

/* Whole or not at all, since a client or a commit may read it at any time. */
static bool put_whole(const struct statx *like, const struct content *content,
                      const struct entry *to)
{
    struct timespec times[] = {{0, UTIME_OMIT}, {like->stx_mtime.tv_sec, like->stx_mtime.tv_nsec}};
    bool is_link = S_ISLNK(like->stx_mode);

    unlinkat(to->directory, DRAFT, 0);
    AUTO_FD int file =
        is_link ? -1 : openat(to->directory, DRAFT, O_WRONLY | O_CREAT | O_EXCL | OPENING, 0600);
    bool is_put = (is_link ? symlinkat(content->at, to->directory, DRAFT) == 0
                           : file >= 0 && file_write_fd(file, content->at, content->len) == 0) &&
                  give_owner(to->directory, DRAFT, like) &&
                  utimensat(to->directory, DRAFT, times, AT_SYMLINK_NOFOLLOW) == 0 &&
                  renameat(to->directory, DRAFT, to->directory, to->name) == 0;

    if (!is_put)
        unlinkat(to->directory, DRAFT, 0);
    return is_put;
}

bool entry_put(const struct entry *from, const struct content *content, const struct entry *to)
{
    uint16_t wanted = from->status.stx_mode, had = to->status.stx_mode;

    if (had && (!wanted || S_ISDIR(wanted) != S_ISDIR(had)) &&
        unlinkat(to->directory, to->name, S_ISDIR(had) ? AT_REMOVEDIR : 0) < 0)
        return false;
    if (!S_ISDIR(wanted))
        return !wanted || put_whole(&from->status, content, to);
    return (S_ISDIR(had) || mkdirat(to->directory, to->name, 0700) == 0) &&
           give_owner(to->directory, to->name, &from->status);
}

/* A lease makes others wait meanwhile, and is refused while they have the file open. */
static int open_alone(const struct entry *entry, int access)
{
    AUTO_FD int file = openat(entry->directory, entry->name, access | OPENING);

    return fcntl(file, F_SETLEASE, F_WRLCK) == 0 || errno != EAGAIN ? take_fd(&file) : -1;
}

bool entry_rewrite(const struct entry *entry, const struct content *content)
{
    AUTO(content_free) struct content now = {0};
    /* For reading first: closing a file that is open for writing counts as a change. */
    AUTO_FD int file = open_alone(entry, O_RDONLY);

    if (file < 0)
        return false;
    close_at(&file);
    file = open_alone(entry, O_RDWR);
    return read_content(file, &now) && content_equals(&now, &entry->content) &&
           fallocate(file, FALLOC_FL_KEEP_SIZE, 0, (off_t)content->len) == 0 &&
           pwrite(file, content->at, content->len, 0) == (ssize_t)content->len &&
           ftruncate(file, (off_t)content->len) == 0;
}
