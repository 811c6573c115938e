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

#define VOUCHED_BYTES_MAX (32U << 20)

/* A command under `run` writes as a user, so a user's link may lead only to that user's files. */
static bool may_be_sandboxs(const char *link)
{
    AUTO_FREE char *directory = xstrdup(link);
    struct stat own, target;

    if (lstat(link, &own) < 0 ||
        (own.st_uid != 0 && stat(link, &target) == 0 && target.st_uid != own.st_uid))
        return true;
    while (strcmp(directory, "/") != 0) {
        AUTO_FREE char *mark = mark_reader(dirname(directory), MARK_WRITABLE);

        if (mark)
            return true;
    }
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

int custody_find(const struct source *source, bool is_privileged, struct error *why)
{
    AUTO(texts_free) struct texts steps = {0};
    AUTO(texts_free) struct texts links = {0};
    /* A damaged source fails: it may have held a denial. */
    int err = source->file ? path_trail_links(source->file, &steps, &links) : -ENOENT;
    struct stat status;

    ARRAY_EACH (link, &links)
        if (is_privileged && may_be_sandboxs(*link))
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

/* Returns the file, if it is one that can be read as a policy. */
static int digest_of(const struct source *source, char digest[SHA256_DIGEST_STRING_LENGTH])
{
    AUTO_FD int file = custody_find(source, true, &(struct error){""});
    AUTO_FREE char *opened = xasprintf("/proc/self/fd/%d", file);
    AUTO_FREE char *text = NULL;
    struct stat status;
    size_t len = 0;

    if (file < 0 || fstat(file, &status) < 0 || !S_ISREG(status.st_mode))
        return -EMEDIUMTYPE;
    if (file_read(opened, VOUCHED_BYTES_MAX, &text, &len) == 0)
        SHA256Data((const uint8_t *)text, len, digest);
    return take_fd(&file);
}

void custody_vouch(const struct source *source)
{
    char digest[SHA256_DIGEST_STRING_LENGTH] = "?";
    AUTO_FD int file = digest_of(source, digest);
    AUTO_FREE char *opened = xasprintf("/proc/self/fd/%d", file);

    if (file >= 0)
        (void)setxattr(opened, mark_names[MARK_VOUCHED], digest, strlen(digest), 0);
}

char *custody_find_unvouched(const struct source *source)
{
    char digest[SHA256_DIGEST_STRING_LENGTH] = "?";
    AUTO_FD int file = digest_of(source, digest);
    AUTO_FREE char *opened = xasprintf("/proc/self/fd/%d", file);
    AUTO_FREE char *vouched = file < 0 ? NULL : mark_reader(opened, MARK_VOUCHED);

    return file < 0 || strcmp(vouched ?: "", digest) == 0 ? NULL : realpath(opened, NULL);
}
