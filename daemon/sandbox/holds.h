/*
 * Keeps each attached container silent from a restart until it is attached again (bpf/hold.h).
 * The kernel holds one entry for each record of RECORD_ATTACHED, or one for all containers if those
 * cannot be listed. The top cgroups that need the program are named by empty files in PATH_HELD,
 * since a reboot takes both away.
 */
#pragma once

#include "daemon/registry.h"

/* Holds every recorded container but for the sandboxes that are there. */
void holds_start(void);
/* Sees to it that its next start will be held. If that fails, its `unheld` says why. */
void holds_prepare(struct sandbox *sandbox);
/* Its policy is on: from now on only its container's later cgroups are held. */
void holds_pass(struct sandbox *sandbox);
/* Lets go of the containers whose records are gone; after the last, of the cgroups too. */
void holds_review(void);
