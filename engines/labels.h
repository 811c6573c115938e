/* Asking an engine for a container's labels. It answers only once the container has started. */
#pragma once

#include "engines/container.h"

/* Sets a spec's SPEC_LABELS. */
void labels_describe(const struct container *container, struct spec *spec);
/* Asks for those of a sandbox that lacks them, and tells the daemon. `directory` may be NULL. */
int labels_complete(const char *container_id, const char *directory, uint64_t cgroup_id,
                    struct error *error);
