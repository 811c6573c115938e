/* A token bucket. Zeroed, it is full. */
#pragma once

#include "base/util.h"

struct bucket {
    uint64_t empty_ns; /* boot_ns() at which it held nothing; it has been filling since */
};

/* How long it is until bucket_take() succeeds. */
static inline uint64_t bucket_wait_ns(const struct bucket *bucket, uint64_t per_second)
{
    uint64_t now_ns = boot_ns(), due_ns = bucket->empty_ns + NS_PER_S / per_second;

    return due_ns > now_ns ? due_ns - now_ns : 0;
}

/* Takes a token if there is one. It gains `per_second` of them, and holds up to `burst`. */
static inline bool bucket_take(struct bucket *bucket, uint64_t per_second, uint64_t burst)
{
    uint64_t now_ns = boot_ns(), gap_ns = NS_PER_S / per_second;

    if (bucket->empty_ns + gap_ns > now_ns)
        return false;
    if (bucket->empty_ns + burst * gap_ns < now_ns)
        bucket->empty_ns = now_ns - burst * gap_ns;
    bucket->empty_ns += gap_ns;
    return true;
}
