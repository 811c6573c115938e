/*
 * Whether a sandbox has had a hand in a policy file. Root reads that file, and shows its text to
 * the sandbox and in errors, so a link that a sandbox wrote could fetch any file of the host.
 *
 * What a container could write must be known after it has gone. So it is marked on the
 * directories themselves, in an attribute that only the host's root can see or change.
 */
#pragma once

#include "protocol/custody_marks.h"

#define CUSTODY_LINK_TEXT                                                                          \
    "%s is a link that a sandbox could have written; give the policy's real path"

/*
 * An O_PATH descriptor of the source's file. -EPERM, with the cause, if it must not be read. Links
 * are a danger only to a reader who `is_privileged`.
 */
int custody_find(const struct source *source, bool is_privileged, struct error *why);
/* Notes that the operator has read the source's file as it is now. */
void custody_vouch(const struct source *source);
/* The file's real path; NULL if the operator has vouched for it, or it cannot be read anyway. */
char *custody_find_unvouched(const struct source *source);
