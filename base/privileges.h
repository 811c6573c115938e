#pragma once

#include <sys/types.h>

/* Becomes a user for good: with no capability, not even as uid 0, and no way to gain one. */
int privileges_drop(uid_t uid, gid_t gid, const gid_t *groups, size_t group_count);
/* The same, but it keeps CAP_DAC_READ_SEARCH, also in the program that it runs next. */
int privileges_keep_reading(uid_t uid, gid_t gid);
