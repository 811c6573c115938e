/* BuildKit in dockerd ignores the default runtime, and finds a runc of its own. */
#pragma once

#include "base/util.h"

#define BUILDKIT_VARIABLE "DOCKER_BUILDKIT_RUNC_COMMAND"

/* Whether the dockerd program at this path takes BUILDKIT_VARIABLE. */
bool buildkit_takes_variable(const char *dockerd);
/* What the dockerd behind this socket starts its steps by, or NULL for its own runc. If unsure,
 * NULL. The caller frees it. */
char *buildkit_runtime(const char *socket);
