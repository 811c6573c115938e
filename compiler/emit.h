/* Writing the file that protocol/compiled.h describes. */
#pragma once

#include "policies/policy.h"
#include "protocol/hosts.h"

/*
 * `hosts` are granted for as long as the policy is in force. A sandbox that `has_broker` needs its
 * orders even if this policy wants none. The caller frees the result.
 */
char *emit_compiled(const struct policy *policy, const struct hosts *hosts, bool has_broker,
                    size_t *len);
