/*
 * Where a reader of one of the log's directories has stopped in each name's files. It holds a
 * cursor only for a name that has files, so log-max-bytes bounds it too.
 */
#pragma once

#include "base/json.h"

struct cursors {
    const char *directory;
    const char *file;     /* --cursor-file, or NULL */
    json_object *by_path; /* those of other directories are only kept */
};

/* These two print their failures. `name` is the one that is being read, or NULL for all. */
int cursors_load(struct cursors *cursors, const char *name);
int cursors_save(const struct cursors *cursors);

/* NULL if there is none. The caller frees it. */
char *cursors_get(const struct cursors *cursors, const char *name);
void cursors_set(struct cursors *cursors, const char *name, const char *cursor);
/* Drops the cursor of a name, or with NULL of each, whose files are gone. Returns how many. */
size_t cursors_prune(struct cursors *cursors, const char *name);
