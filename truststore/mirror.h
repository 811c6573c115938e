/*
 * Keeps two directories alike but for the authority: the real one, which lies under a mount, and
 * the copy that the sandbox sees. It remembers each side as it last was, and carries over only what
 * has changed there since. So a sandbox that changes nothing never writes to the real one.
 */
#pragma once

#include "base/array.h"

struct record {
    uint64_t path, real, copy; /* sums */
};

struct mirror {
    int real, copy;
    bool is_writable;
    struct ARRAY(struct record) records; /* sorted */
    size_t bytes;                        /* in the real one */
};

/* For one pass over one mirror. */
struct pass {
    int watch;        /* inotify: each directory that is met is added */
    size_t room;      /* for the real one's bytes */
    char *mounts;     /* it gains a line for each path where the copy gets only an empty place */
    bool has_failed;  /* something could not be carried over */
    bool must_repeat; /* a bundle was in use, and has yet to get the authority */
};

void mirror_update(struct mirror *mirror, struct pass *pass);
