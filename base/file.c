#include "base/file.h"

#include <fcntl.h>
#include <libgen.h>
#include <linux/openat2.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/util.h"

#define SEALS (F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK)

int file_read_fd(int fd, size_t max, char **text, size_t *len)
{
    AUTO_FREE char *buffer = NULL;
    size_t used = 0, size = 0;

    for (;;) {
        if (used + 1 >= size) {
            size = size ? size * 2 : 4096;
            buffer = xreallocarray(buffer, size, 1);
        }
        ssize_t got = read(fd, buffer + used, size - used - 1);

        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return -errno;
        if (got == 0)
            break;
        used += (size_t)got;
        if (used > max)
            return -EFBIG;
    }
    buffer[used] = '\0';
    *text = TAKE(buffer);
    if (len)
        *len = used;
    return 0;
}

int file_open(int dir_fd, const char *path)
{
    AUTO_FD int fd = openat(dir_fd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    return S_ISFIFO(status.st_mode) ? -ESPIPE : take_fd(&fd);
}

int file_read_at(int dir_fd, const char *path, size_t max, char **text, size_t *len)
{
    AUTO_FD int fd = file_open(dir_fd, path);

    return fd < 0 ? fd : file_read_fd(fd, max, text, len);
}

int file_read_stream(const char *path, size_t max, char **text, size_t *len)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    return fd < 0 ? -errno : file_read_fd(fd, max, text, len);
}

static int open_resolving(int dir_fd, const char *path, int flags, uint64_t resolve)
{
    struct open_how how = {.flags = (uint64_t)(flags | O_CLOEXEC), .resolve = resolve};
    int fd = (int)syscall(SYS_openat2, dir_fd, path, &how, sizeof(how));

    return fd < 0 ? -errno : fd;
}

int (*file_resolver)(int dir_fd, const char *path, int flags, uint64_t resolve) = open_resolving;

int file_look(const char *path, struct look *look)
{
    struct statx status;

    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC,
              STATX_TYPE | STATX_NLINK | STATX_INO | STATX_MNT_ID, &status) < 0)
        return -errno;
    *look = (struct look){status.stx_mnt_id, makedev(status.stx_dev_major, status.stx_dev_minor),
                          status.stx_ino,    status.stx_mode,
                          status.stx_nlink,  ""};
    return S_ISLNK(look->mode) && readlink(path, look->target, sizeof(look->target) - 1) < 0
               ? -errno
               : 0;
}

int (*file_looker)(const char *path, struct look *look) = file_look;

bool file_is_stream(const char *path)
{
    AUTO_FD int fd = file_resolver(AT_FDCWD, path, O_PATH, RESOLVE_NO_MAGICLINKS);
    struct stat status;

    if (fd < 0)
        return fd == -ELOOP && stat(path, &status) == 0;
    return fstat(fd, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

int file_find_within(const char *root, const char *path, int flags)
{
    AUTO_FD int top = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);

    return top < 0
               ? -errno
               : file_resolver(top, path, O_PATH | flags, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

int file_find_directly(const char *path)
{
    return file_resolver(AT_FDCWD, path, O_PATH, RESOLVE_NO_SYMLINKS);
}

/* It is looked at before it is opened, since opening a device can be an act in itself. */
int file_read_within(const char *root, const char *path, size_t max, char **text, size_t *len)
{
    AUTO_FD int found = file_find_within(root, path, 0);
    AUTO_FREE char *link = xasprintf("/proc/self/fd/%d", found);
    struct stat status;

    if (found < 0 || fstat(found, &status) < 0)
        return found < 0 ? found : -errno;
    return S_ISREG(status.st_mode) ? file_read(link, max, text, len) : -EMEDIUMTYPE;
}

int file_read(const char *path, size_t max, char **text, size_t *len)
{
    return file_read_at(AT_FDCWD, path, max, text, len);
}

int file_write_fd(int fd, const void *data, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t wrote = write(fd, (const char *)data + done, len - done);

        if (wrote < 0 && errno != EINTR)
            return -errno;
        if (wrote > 0)
            done += (size_t)wrote;
    }
    return 0;
}

int file_poke_at(int dir_fd, const char *path, const char *text)
{
    AUTO_FD int fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC);

    return fd < 0 ? -errno : file_write_fd(fd, text, strlen(text));
}

static int replace(const char *path, const void *data, size_t len, mode_t mode, bool durably)
{
    AUTO_FREE char *fresh = xasprintf("%s.new", path);
    AUTO_FD int fd = open(fresh, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);

    if (fd < 0)
        return -errno;
    int err = file_write_fd(fd, data, len);

    if (!err && (fchmod(fd, mode) < 0 || (durably && fsync(fd) < 0) || rename(fresh, path) < 0))
        err = -errno;
    if (err)
        unlink(fresh);
    return err;
}

int file_replace(const char *path, const void *data, size_t len, mode_t mode)
{
    return replace(path, data, len, mode, false);
}

int file_replace_durably(const char *path, const void *data, size_t len, mode_t mode)
{
    AUTO_FREE char *copy = xstrdup(path);
    int err = replace(path, data, len, mode, true);
    AUTO_FD int dir = err ? -1 : open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return err ? err : dir < 0 || fsync(dir) < 0 ? -errno : 0;
}

int file_in_memory(const void *data, size_t len)
{
    AUTO_FD int fd = memfd_create("postern", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    int err = fd < 0 ? -errno : file_write_fd(fd, data, len);

    if (err)
        return err;
    return fcntl(fd, F_ADD_SEALS, SEALS) < 0 || lseek(fd, 0, SEEK_SET) < 0 ? -errno : take_fd(&fd);
}

bool file_is_sealed(int fd, size_t max)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;

    return seals >= 0 && (seals & SEALS) == SEALS && fstat(fd, &status) == 0 &&
           (size_t)status.st_size <= max;
}

char *file_absolute(const char *path)
{
    AUTO_FREE char *directory = path[0] == '/' ? NULL : getcwd(NULL, 0);

    return directory ? xasprintf("%s/%s", directory, path) : xstrdup(path);
}

int file_make_dirs(const char *path, mode_t mode)
{
    AUTO_FREE char *copy = xstrdup(path);

    for (char *slash = strchr(copy + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(copy, 0755); /* a failure shows in the last step */
        *slash = '/';
    }
    return mkdir(path, mode) < 0 && errno != EEXIST ? -errno : 0;
}

int file_share(const char *path, gid_t group, mode_t mode)
{
    struct stat status;

    if (stat(path, &status) < 0 || (status.st_gid != group && chown(path, (uid_t)-1, group) < 0) ||
        ((status.st_mode & ACCESSPERMS) != mode && chmod(path, mode) < 0))
        return -errno;
    return 0;
}

int file_open_netns(pid_t pid)
{
    AUTO_FREE char *path = pid ? xasprintf("/proc/%d/ns/net", pid) : xstrdup("/proc/self/ns/net");
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

int file_find_program(const char *name, char **path)
{
    static const char *const places[] = {".", "../libexec/postern", "../../bin"};
    char self[4096];
    ssize_t len = readlink("/proc/self/exe", self, sizeof(self) - 1);

    if (len < 0)
        return -errno;
    self[len] = '\0';
    const char *dir = dirname(self);

    for (size_t i = 0; i < COUNT(places); i++) {
        AUTO_FREE char *guess = xasprintf("%s/%s/%s", dir, places[i], name);
        AUTO_FREE char *real = realpath(guess, NULL);

        if (real && access(real, X_OK) == 0) {
            *path = TAKE(real);
            return 0;
        }
    }
    return -ENOENT;
}
