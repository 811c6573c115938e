/* One name in one directory of a store. */
#pragma once

#include <sys/stat.h>

#include "truststore/content.h"

struct entry {
    int directory; /* negative if that is not there */
    const char *name;
    struct statx status;    /* its mode is 0 unless it is a file, a link or a directory */
    struct content content; /* of a file, or a link's target */
    bool is_mount;
};

void entry_free(struct entry *entry);
/* Fills in all but its first two. Returns false if it is there, and cannot be read. */
bool entry_read(struct entry *entry);
/* Of its kind, its owner, its mode and that content; 0 for one that is not there. */
uint64_t entry_sum(const struct entry *entry, const struct content *content);
/* Of a text, after whatever `before` stands for. */
uint64_t entry_sum_of(uint64_t before, const void *bytes, size_t len);

/* Makes `to` like `from`, but with that content. A directory that is to go must be empty. */
bool entry_put(const struct entry *from, const struct content *content, const struct entry *to);
/* Changes a file in place, unless it is in use or has changed since it was read. */
bool entry_rewrite(const struct entry *entry, const struct content *content);
