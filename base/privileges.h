#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Becomes a user for good: with no capability, not even as uid 0, and no way to gain one. */
int privileges_drop(uid_t uid, gid_t gid, const gid_t *groups, size_t group_count);
/* The same, but it keeps these capabilities, a bit each, also in the program that it runs next. */
int privileges_keep(uid_t uid, gid_t gid, uint32_t kept);
