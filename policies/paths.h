/*
 * Paths, of rules and of requests. In their normal form, letters, digits and "-._~@:;" stand for
 * themselves, and any other byte of a segment is %XX: a slash too. Only a rule's has a bare star,
 * and two of them as a segment stand for any number of segments.
 */
#pragma once

#include "base/util.h"

#define RULE_PATH_LEN_MAX 500
#define PATH_NORMAL_SIZE(len) (3 * (len) + 1)

/* What git and LFS put after a repository's path. */
#define GIT_REFS "/info/refs"
#define GIT_FETCH "/git-upload-pack"
#define GIT_PUSH "/git-receive-pack"
#define GIT_LFS "/info/lfs/"
#define GIT_LFS_OF_GITLAB "/gitlab-lfs/objects/"
#define GIT_LFS_BATCH GIT_LFS "objects/batch"

/*
 * Writes the normal form of a path that starts with a slash. Returns NULL; or, for a path that
 * servers read in different ways, what it has: "a dot segment".
 */
const char *path_normalise(const char *path, size_t len, bool is_rule, char *normal);

/*
 * Whether the character at `at` of a rule's path belongs to another tool's notation for "anything":
 * {id}, :id, <id>, $ID or a regular expression. Read as itself, it would deny nothing.
 */
bool path_has_notation_at(const char *path, size_t at);
/*
 * Writes a rule's normal form so that it can be typed again, with what only resembles a notation
 * percent-encoded. If that is too long, it writes the normal form as it is and returns false.
 */
bool path_format(const char *normal, char text[RULE_PATH_LEN_MAX + 1]);

/* %2F is a slash to some servers, and part of a segment to others. */
enum path_reading {
    READ_AS_SENT,
    READ_SLASHES_DECODED,
    READ_SCOPES_DECODED, /* only after @SCOPE, which is how npm asks for a package */
};

enum path_use {
    PATH_ALLOWS,
    PATH_DENIES,     /* it matches wherever some server would say so */
    PATH_ALLOWS_GIT, /* `.git` does not matter before what git puts after a repository's path */
};

/* Whether a path is at or below a rule's. */
bool path_matches(const char *rule, const char *path, enum path_reading reading, enum path_use use);
/* Whether `above` matches all that the rule `below` does. */
bool path_covers(const char *above, const char *below);
