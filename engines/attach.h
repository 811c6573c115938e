/* Confining a container that runs. Both print warnings, and fail as control_call() does. */
#pragma once

#include "engines/container.h"

/* Once. `given` holds the policy, and may hold a name. */
int attach_container(const struct container *container, const struct spec *given,
                     struct error *error);
/* Now, and by a record after each restart. */
int engine_attach(const char *name, struct spec *given, struct error *error);
/* Tells the daemon how a confined container is weak now; or with NULL, that a record is gone. */
int attach_review(const struct container *container, const struct spec *record,
                  struct error *error);
