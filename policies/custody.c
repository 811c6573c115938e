#include "policies/custody.h"

#include <fcntl.h>
#include <libgen.h>
#include <sha2.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "base/paths.h"
#include "base/trail.h"
#include "protocol/secrets.h"

#define WRITABLE_MARK "trusted.postern.writable"
#define VOUCHED_MARK "trusted.postern.vouched" /* the digest of what the operator has read */
/*
 * A file in doubt gets this time of change, which `touch` undoes. Unlike an attribute, that takes
 * no room, which the file's writer could have used up.
 */
#define DOUBTED_TIME 20000000
#define VOUCHED_BYTES_MAX (32U << 20)

/* Not every file system takes the mark. The runtime also judges each container's own mounts. */
void custody_note_writable(const struct bind *bind)
{
    struct stat status;

    /* An engine may save a container's root as an image, the mark included. */
    if (bind->is_writable && strcmp(bind->destination, "/") != 0 &&
        stat(bind->source, &status) == 0 && S_ISDIR(status.st_mode))
        (void)setxattr(bind->source, WRITABLE_MARK, "", 0, XATTR_CREATE);
}

/* A command under `run` writes as a user, so a user's link may lead only to that user's files. */
static bool may_be_sandboxs(const char *link)
{
    AUTO_FREE char *directory = xstrdup(link);
    struct stat own, target;

    if (lstat(link, &own) < 0 ||
        (own.st_uid != 0 && stat(link, &target) == 0 && target.st_uid != own.st_uid))
        return true;
    while (strcmp(directory, "/") != 0)
        if (getxattr(dirname(directory), WRITABLE_MARK, NULL, 0) >= 0)
            return true;
    return false;
}

static bool is_same_file(const char *path, const struct stat *file)
{
    struct stat other;

    return path && stat(path, &other) == 0 && other.st_dev == file->st_dev &&
           other.st_ino == file->st_ino;
}

static bool is_secret(const struct texts *steps, const struct stat *file)
{
    AUTO(secrets_free) struct secrets secrets = {0};
    AUTO_FREE char *lib = realpath(PATH_LIB, NULL);
    bool is = false;

    ARRAY_EACH (step, steps)
        is |= strcmp(*step, lib ?: PATH_LIB) == 0 || strcmp(*step, PATH_STATE) == 0;
    (void)secrets_read_all(&secrets, &(struct error){""});
    ARRAY_EACH (secret, &secrets)
        is |= is_same_file(secret->file, file);
    return is;
}

static int open_found(const struct source *source, const char *real)
{
    if (source->within && text_starts_with(source->file, source->within))
        return file_find_within(source->within, source->file + strlen(source->within), 0);
    /* A descriptor's link in /proc names no path, unless that descriptor is a file's. */
    if (!text_starts_with(real, "/proc/") && !text_ends_with(real, " (deleted)"))
        return file_find_directly(real);
    int fd = open(source->file, O_PATH | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

int custody_find(const struct source *source, struct error *why)
{
    AUTO(texts_free) struct texts steps = {0};
    AUTO(texts_free) struct texts links = {0};
    /* A damaged source fails: it may have held a denial. */
    int err = source->file ? path_trail_links(source->file, &steps, &links) : -ENOENT;
    struct stat status;

    ARRAY_EACH (link, &links)
        if (geteuid() == 0 && may_be_sandboxs(*link))
            return fail(why, -EPERM, CUSTODY_LINK_TEXT, *link);
    AUTO_FD int file = err ?: open_found(source, steps.at[steps.count - 1]);

    if (file < 0 || fstat(file, &status) < 0)
        return file < 0 ? file : -errno;
    if (is_secret(&steps, &status))
        return fail(why, -EPERM, "it holds a secret, and so is no policy");
    if (status.st_mtime == DOUBTED_TIME)
        return fail(why, -EPERM,
                    "it was replaced while a container ran, which could write it from then on; "
                    "read it, and `touch` it if it is right");
    return take_fd(&file);
}

/* With its time of birth, since a file system gives a freed number to the next file. */
char *custody_identity(const char *path)
{
    struct statx status = {0};

    if (statx(AT_FDCWD, path, 0, STATX_INO | STATX_BTIME, &status) < 0)
        return NULL;
    return xasprintf("%llu %lld.%u", (unsigned long long)status.stx_ino,
                     (long long)status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
}

bool custody_is_pinned(const struct source *source)
{
    AUTO_FREE char *now = source->pin && source->file ? custody_identity(source->file) : NULL;

    return now && strcmp(now, source->pin) == 0;
}

static void set_mark(const struct source *source, bool is_vouched)
{
    AUTO_FD int file = custody_find(source, &(struct error){""});
    AUTO_FREE char *opened = xasprintf("/proc/self/fd/%d", file);
    AUTO_FREE char *text = NULL;
    char digest[SHA256_DIGEST_STRING_LENGTH] = "?", vouched[sizeof(digest)] = "";
    struct stat status;
    size_t len = 0;

    if (file < 0 || fstat(file, &status) < 0 || !S_ISREG(status.st_mode))
        return;
    if (file_read(opened, VOUCHED_BYTES_MAX, &text, &len) == 0)
        SHA256Data((const uint8_t *)text, len, digest);
    (void)getxattr(opened, VOUCHED_MARK, vouched, sizeof(vouched) - 1);
    if (is_vouched)
        (void)setxattr(opened, VOUCHED_MARK, digest, strlen(digest), 0);
    else if (strcmp(vouched, digest) != 0)
        (void)utimensat(AT_FDCWD, opened, (struct timespec[]){{0, UTIME_OMIT}, {DOUBTED_TIME, 0}},
                        0);
}

void custody_vouch(const struct source *source)
{
    set_mark(source, true);
}

void custody_doubt(const struct source *source)
{
    set_mark(source, false);
}
