/*
 * Whether a sandbox has had a hand in a policy file. Root reads that file, and shows its text to
 * the sandbox and in errors, so a link that a sandbox wrote could fetch any file of the host.
 *
 * What a container could write must be known after it has gone. So it is marked on the
 * directories themselves, in an attribute that only the host's root can see or change.
 */
#pragma once

#include "protocol/spec.h"

#define CUSTODY_LINK_TEXT                                                                          \
    "%s is a link that a sandbox could have written; give the policy's real path"

/* Notes that a container is given this mount, if that is a directory to write in. */
void custody_note_writable(const struct bind *bind);
/* An O_PATH descriptor of the source's file. -EPERM, with the cause, if it must not be read. */
int custody_find(const struct source *source, struct error *why);

/* What stands for a file as long as no other takes its place, or NULL. The caller frees it. */
char *custody_identity(const char *path);
/* Whether the source's file is still the one that the runtime made read-only. */
bool custody_is_pinned(const struct source *source);
/* Notes that the operator has read the source's file as it is now. */
void custody_vouch(const struct source *source);
/* Keeps it from being read until it changes again, unless the operator has vouched for it. */
void custody_doubt(const struct source *source);
