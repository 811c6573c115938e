/* Files of roots, as PEM and as Java keeps them. Each gains the authority, or loses it. */
#pragma once

#include "truststore/content.h"

/* What the authority's files are called. */
#define AUTHORITY_FILE "postern-sandbox"

/* For all that follows. */
bool authority_set(const char *pem);
const char *authority_pem(void);
/* The name by which OpenSSL finds it. */
const char *authority_hash_name(void);
/* Whether that is the name of one of its files, or of one that a tool has made for it. */
bool authority_owns(const char *path);

/* Whether a file of that name may be one from which clients read their roots. */
bool formats_is_bundle(const char *name);
/* False, and nothing is made, if it has the authority or is of no known format. */
bool formats_add(const struct content *file, struct content *with);
/*
 * `without` is to take the place of `replaced`, which may be empty. False, and nothing is made, if
 * the authority cannot be taken out, or is all that `file` holds.
 */
bool formats_remove(const struct content *file, const struct content *replaced,
                    struct content *without);
