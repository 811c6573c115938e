/*
 * The files that a compiler has made for sandboxes. Each content is held once, however many have
 * it, and is stored beside their state files as NUMBER.blob. Root compares the bytes itself, so
 * that no compiler can pass its work off as another's.
 */
#pragma once

#include "base/util.h"

struct blob {
    uint64_t number; /* random, but it ends in the length, so a file that is cut short is noticed */
    const char *at;
    size_t len, users;
    int unstored; /* the file in memory, until it is stored; or -1 */
};

/* Both give it one more user. The file must be sealed, and is taken over if it is new. */
int blob_take(int *fd, struct blob **blob);
int blob_load(uint64_t number, struct blob **blob);
/* With its last user, its file goes. It takes NULL. */
void blob_release(struct blob *blob);

/* Unless that is done. A fork of the daemon can do the slow part of it beforehand. */
int blob_store(struct blob *blob);
/* A new descriptor for reading, or a negative errno. */
int blob_open(const struct blob *blob);
/*
 * For when every sandbox is taken back. No file goes before, since the next may need it. If it
 * `prunes`, it removes each file of PATH_STATE that is neither a state file nor a blob in use.
 */
void blobs_settle(bool prunes);
