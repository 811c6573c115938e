/* Pointing the kernel to a sandbox's rules: to all of them, or not at all. */
#pragma once

#include "daemon/registry.h"

/* For the rules that it has. With a `cgroup`, and not -1, it attaches the programs too. */
int rules_enforce(struct sandbox *sandbox, int cgroup, struct error *error);

/* What is to happen to a change that cannot be stored. */
enum if_unstored {
    UNSTORED_FAILS,
    UNSTORED_HOLDS,      /* it narrows; no restart believes the file until it is stored */
    UNSTORED_IS_NO_LOSS, /* the stored terms give the same policy */
};

/*
 * Stores `next` and `rules`, which must be written, and puts them in force. The sandbox then trades
 * both with the caller. On failure it is as it was. `unstored` says why, if they cannot be stored.
 */
int rules_swap(struct sandbox *sandbox, struct spec *next, struct rules *rules,
               enum if_unstored then, struct error *unstored, struct error *error);
