#include "base/file.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>

#include "base/util.h"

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

int file_read_at(int dir_fd, const char *path, size_t max, char **text, size_t *len)
{
    AUTO_FD int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    return fd < 0 ? -errno : file_read_fd(fd, max, text, len);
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

int file_replace(const char *path, const void *data, size_t len, mode_t mode)
{
    AUTO_FREE char *fresh = xasprintf("%s.new", path);
    AUTO_FD int fd = open(fresh, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);

    if (fd < 0)
        return -errno;
    int err = file_write_fd(fd, data, len);

    if (!err && (fchmod(fd, mode) < 0 || rename(fresh, path) < 0))
        err = -errno;
    if (err)
        unlink(fresh);
    return err;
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
