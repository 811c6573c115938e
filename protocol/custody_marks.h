/*
 * What root notes on a policy's file and directory; policies/custody.h says why. The marks are
 * attributes that only the host's root can see or change.
 */
#pragma once

#include "protocol/spec.h"

enum mark {
    MARK_WRITABLE,   /* on a directory that a container was given to write in */
    MARK_VOUCHED,    /* the digest of what the operator has read */
    MARK_FROM_IMAGE, /* on a volume's file: its time of change, which an operator's edit moves */
    MARK_COUNT,
};

/*
 * A file in doubt gets this time of change, which `touch` undoes. Unlike an attribute, that takes
 * no room, which the file's writer could have used up.
 */
#define DOUBTED_TIME 20000000

extern const char *const mark_names[MARK_COUNT];
/* A mark's value, which the caller frees, or NULL. A process that is not root must ask root. */
extern char *(*mark_reader)(const char *path, enum mark mark);

/* Notes that a container is given this mount, if that is a directory to write in. */
void custody_note_writable(const struct bind *bind);
/* What stands for a file as long as no other takes its place, or NULL. The caller frees it. */
char *custody_identity(const char *path);
/* Whether the source's file is still the one that the runtime made read-only. */
bool custody_is_pinned(const struct source *source);
