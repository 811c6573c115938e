#include "engines/buildkit.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/file.h"
#include "engines/api.h"
#include "policies/files.h"

#define ENVIRONMENT_MAX (4U << 20)

/*
 * No version tells: distributions carry patches, and Docker means to drop the variable again. A
 * wrong yes would leave every build unconfined.
 */
bool buildkit_takes_variable(const char *dockerd)
{
    AUTO_FD int fd = open(dockerd, O_RDONLY | O_CLOEXEC);
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);

    if (bytes == MAP_FAILED)
        return false;
    bool is_there = memmem(bytes, size, BUILDKIT_VARIABLE, strlen(BUILDKIT_VARIABLE));

    munmap(bytes, size);
    return is_there;
}

/* Where systemd holds the socket, the peer is process 1. */
static long find_dockerd(const char *socket)
{
    AUTO_FD int fd = api_open(socket, "/_ping", &(struct error){""});
    AUTO_FREE char *text = NULL;
    struct ucred peer = {0};

    (void)getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    return peer.pid == 1 && file_read("/run/docker.pid", 32, &text, NULL) == 0
               ? strtol(text, NULL, 10)
               : peer.pid;
}

char *buildkit_runtime(const char *socket)
{
    long pid = find_dockerd(socket);
    AUTO_FREE char *program = xasprintf("/proc/%ld/exe", pid);
    AUTO_FREE char *path = xasprintf("/proc/%ld/environ", pid);
    AUTO_FREE char *variables = NULL;
    bool by_path = false;
    size_t len = 0;

    if (file_read(path, ENVIRONMENT_MAX, &variables, &len))
        return NULL;
    for (const char *at = variables; at < variables + len; at += strlen(at) + 1) {
        if (text_starts_with(at, BUILDKIT_VARIABLE "=") && buildkit_takes_variable(program))
            return xstrdup(at + strlen(BUILDKIT_VARIABLE "="));
        by_path |= text_starts_with(at, "PATH=" PATH_BUILDKIT ":");
    }
    return by_path ? xstrdup(PATH_BUILDKIT "/runc") : NULL;
}
