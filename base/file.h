/* Whole files, with a bound on reading and no half-written result. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

/* Reads to the end, and adds a NUL that `len` (optional) does not count. -EFBIG past `max`. */
int file_read_fd(int fd, size_t max, char **text, size_t *len);
int file_read_at(int dir_fd, const char *path, size_t max, char **text, size_t *len);
int file_read(const char *path, size_t max, char **text, size_t *len);
int file_write_fd(int fd, const void *data, size_t len);
/* For files that exist and act on a write, as in /proc and cgroups. */
int file_poke_at(int dir_fd, const char *path, const char *text);
/* Writes PATH.new and renames it over PATH. */
int file_replace(const char *path, const void *data, size_t len, mode_t mode);
/* mkdir -p; `mode` is for the last part. */
int file_make_dirs(const char *path, mode_t mode);
/* A process's network namespace, as a descriptor or a negative errno. A pid of 0 is the caller. */
int file_open_netns(pid_t pid);
/* The path of one of Postern's programs: beside this one, or where `make install` puts it. */
int file_find_program(const char *name, char **path);
