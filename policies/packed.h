/* A policy as bytes, which can be read back without the grammar. */
#pragma once

#include "policies/policy.h"

void policy_pack(const struct policy *policy, FILE *out);
/* Into an empty policy, which it seals. The bytes may be anything. */
int policy_unpack(struct policy *policy, const char *bytes, size_t len);
/* The same for the rules of a file that protocol/compiled.h describes. Its offset stays as it is.
 */
int policy_read_compiled(struct policy *policy, int fd);
