/* Whole files, with a bound on reading and no half-written result. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Reads to the end, and adds a NUL that `len` (optional) does not count. -EFBIG past `max`. */
int file_read_fd(int fd, size_t max, char **text, size_t *len);
/* These three never wait: a pipe, which may have no writer, gives -ESPIPE. */
int file_open(int dir_fd, const char *path);
int file_read_at(int dir_fd, const char *path, size_t max, char **text, size_t *len);
int file_read(const char *path, size_t max, char **text, size_t *len);
/* For what a user names on a command line, and so may be a pipe. */
int file_read_stream(const char *path, size_t max, char **text, size_t *len);
/* Whether reading it again could give something else than a file would: a pipe, or /dev/stdin. */
bool file_is_stream(const char *path);

/* A file itself, and not what it links to. */
struct look {
    uint64_t mount_id, device, inode;
    uint32_t mode, links;
    char target[PATH_MAX]; /* of a link */
};

int file_look(const char *path, struct look *look);
/* file_look(), but in a process that some file systems shut out, as FUSE and NFS may. */
extern int (*file_looker)(const char *path, struct look *look);

/* openat2(), but in a process that may not call it: seccomp cannot see its flags. */
extern int (*file_resolver)(int dir_fd, const char *path, int flags, uint64_t resolve);

/* For a path that an image or a volume chose: its links are followed as if `root` were "/". */
/* An O_PATH descriptor, or a negative errno. `flags` may be O_NOFOLLOW. */
int file_find_within(const char *root, const char *path, int flags);
/* The same for a path that must have no link in it: -ELOOP if it has one by now. */
int file_find_directly(const char *path);
/* -EMEDIUMTYPE unless it is a regular file. */
int file_read_within(const char *root, const char *path, size_t max, char **text, size_t *len);

int file_write_fd(int fd, const void *data, size_t len);
/* For files that exist and act on a write, as in /proc and cgroups. */
int file_poke_at(int dir_fd, const char *path, const char *text);
/* Writes PATH.new and renames it over PATH. */
int file_replace(const char *path, const void *data, size_t len, mode_t mode);
/* The same, and it is on the disk when this returns. */
int file_replace_durably(const char *path, const void *data, size_t len, mode_t mode);
/* A sealed file in memory, at its start; or a negative errno. */
int file_in_memory(const void *data, size_t len);
/* Whether it is such a file, which nobody can change any more, of at most `max` bytes. */
bool file_is_sealed(int fd, size_t max);
/* With its symbolic links left in. The caller frees it. */
char *file_absolute(const char *path);
/* mkdir -p; `mode` is for the last part. */
int file_make_dirs(const char *path, mode_t mode);
/* Gives it this group and mode, unless it has them. */
int file_share(const char *path, gid_t group, mode_t mode);
/* A process's network namespace, as a descriptor or a negative errno. A pid of 0 is the caller. */
int file_open_netns(pid_t pid);
/* The path of one of Postern's programs: beside this one, or where `make install` puts it. */
int file_find_program(const char *name, char **path);
