/* What can be done only once the real runtime has created the container. */
#pragma once

#include "runtime/bundle_state.h"

/*
 * Leaves a process behind, if there is such work: to say in a build step's output what was refused,
 * or to ask the engine for a container's labels.
 */
void later_arrange(const struct bundle *bundle);
/* At `delete`: says what a step was refused, if its builder could drop that process's output. */
void later_report_at_delete(const struct bundle *bundle);

/*
 * As control_start_daemon(), for `create`. Podman's conmon adopts orphans and cannot end before
 * they do, so a process stays as the daemon's parent until `delete`, when conmon adopts no more.
 */
int later_start_daemon(const char *id, struct error *error);
