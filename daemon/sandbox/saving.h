/* Taking what the kernel has counted to the disk, where it outlives the sandbox and a reboot. */
#pragma once

#include "daemon/registry.h"

/* From then on, for each sandbox once a minute. */
void saving_start(void);
/* After an attach: with no sandbox, the daemon does not wake. */
void saving_resume(void);
/* Counts what its open streams had received by `asked_ns`. It goes through their sockets. */
void saving_catch_up(struct sandbox *sandbox, uint64_t asked_ns);
/* Returns 0 unless the recorder cannot be given its traffic. */
int saving_store(struct sandbox *sandbox);
/* For a sandbox that has ended, perhaps under an earlier daemon. `rules` may be NULL. */
void saving_close(uint64_t id, struct spec *spec, const struct rules *rules);
