/*
 * Where a file really is: on which file system, and at which path from that file system's root.
 * Paths in this form are the same whatever links and bind mounts lead to the file.
 */
#pragma once

#include <sys/types.h>

#include "base/trail.h"

struct place {
    dev_t device;
    char *path;
};

/* One line of this process's mount table. */
struct host_mount {
    uint64_t id, parent;
    struct place root;
    char *point, *type;
    bool is_writable;
};

struct host_mounts ARRAY(struct host_mount);

/* Reads a process's mountinfo. The table points into `*text`, and is empty after a failure. */
void host_mounts_read(const char *path, struct host_mounts *mounts, char **text);
/* It is read once, and again if place_of() meets a new mount. NULL if it cannot be read. */
const struct host_mounts *host_mounts(void);

/* What is left of `path` below `directory`: "" or "/...". NULL if it lies elsewhere. */
const char *path_within(const char *directory, const char *path);
/* For a step of a trail. The caller frees the place's path. `mount` may be NULL. */
int place_of(const char *step, struct place *place, const struct host_mount **mount);
