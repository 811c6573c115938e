/* Confining a running container, and the records by which that is done again after a restart. */
#pragma once

#include "engines/container.h"

/* Completes an attach request that holds a policy, sends it, and returns an exit status. */
int attach_container(const struct container *container, json_object *request, struct error *error);

/* Returns a descriptor that keeps other users of the records waiting until it is closed. */
int record_lock(struct error *error);
/* The caller frees it. */
char *record_path(const char *id);

/* What the container could use to get around the hooks, as an array of texts. */
json_object *weaknesses_find(const struct container *container);
