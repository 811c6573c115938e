#pragma once

#include "confine/trees.h"

/*
 * Looks in `trees` for a socket whose server would act for a container, outside its sandbox.
 * Returns 1 and names it in `what`, or 0; or a negative errno, and `what` says why it cannot tell.
 */
int sockets_find(const struct trees *trees, struct error *what);
/* Adds those of the host that are there now, and that their names give away. */
int sockets_list(struct texts *paths);
