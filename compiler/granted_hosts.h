/* Which of a sandbox's hosts entries the kernel must know of. */
#pragma once

#include "policies/policy.h"
#include "protocol/hosts.h"

/* Adds those that matter to a sealed policy to `chosen`. */
int granted_hosts_choose(const struct hosts *hosts, const struct policy *policy,
                         struct hosts *chosen, struct error *error);
