#include "protocol/custody_marks.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

const char *const mark_names[MARK_COUNT] = {
    [MARK_WRITABLE] = "trusted.postern.writable",
    [MARK_VOUCHED] = "trusted.postern.vouched",
    [MARK_FROM_IMAGE] = "trusted.postern.from-image",
};

static char *read_attribute(const char *path, enum mark mark)
{
    char value[128] = "";

    return getxattr(path, mark_names[mark], value, sizeof(value) - 1) < 0 ? NULL : xstrdup(value);
}

char *(*mark_reader)(const char *path, enum mark mark) = read_attribute;

/* Not every file system takes the mark. The runtime also judges each container's own mounts. */
void custody_note_writable(const struct bind *bind)
{
    struct stat status;

    /* An engine may save a container's root as an image, the mark included. */
    if (bind->is_writable && strcmp(bind->destination, "/") != 0 &&
        stat(bind->source, &status) == 0 && S_ISDIR(status.st_mode))
        (void)setxattr(bind->source, mark_names[MARK_WRITABLE], "", 0, XATTR_CREATE);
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
