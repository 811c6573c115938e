#pragma once

#include "base/array.h"

/*
 * Hides, from the command of `postern run`, the ways out that even a user without capabilities
 * could take. The caller is in the sandbox's cgroup, and first in new PID and mount namespaces.
 * The directory `info`, unless NULL, is shown at PATH_INFO.
 */
int run_mounts_prepare(uid_t uid, const struct texts *policy_files, const char *info,
                       struct error *error);
/* After that: hides the sockets of engines, systemd and D-Bus, which would act for the command. */
int run_mounts_hide_servers(struct error *error);
