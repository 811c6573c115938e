/* `start`, `exec` and `delete` are not told the bundle, so `create` leaves links to it. */
#pragma once

#include "base/util.h"

/* `run` never `waits` for a `start`. */
int links_leave(const char *id, const char *bundle, bool waits, struct error *error);
/* NULL if there is no link. The caller frees it. */
char *links_bundle_of(const char *id);
/* The same for a container that waits for its `start`, and only once. */
char *links_take_waiting(const char *id);
void links_forget(const char *id);
/* Returns once the container is forgotten, which is at once if it has no link. */
void links_await_delete(const char *id);
