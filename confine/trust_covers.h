/* The mounts of confine/trust_mounts.h, made from inside the sandbox's mount namespace. */
#pragma once

#include "confine/trust_mounts.h"

/*
 * For a process that ends afterwards. `sandbox` is a pidfd, and `link` leads to postern-truststore.
 * Each directory that it makes gets a line in `record`.
 */
int trust_covers_make(const struct trust_plan *plan, int sandbox, int link, int record);
/* Removes those that the lines of `made` name, if they are empty and no package has come for them.
 */
void trust_covers_remove_places(const char *root, char *made);
