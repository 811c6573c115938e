#pragma once

#include "base/util.h"

/* A file's bytes, with a NUL after them. */
struct content {
    char *at;
    size_t len;
};

static inline void content_free(struct content *content)
{
    free(TAKE(content->at));
}

static inline bool content_equals(const struct content *a, const struct content *b)
{
    return a->len == b->len && memcmp(a->at, b->at, a->len) == 0;
}
