/*
 * Podman, Buildah and newer Dockers write a container's hosts file and resolv.conf after `create`.
 * So they are read again at `start`, the last moment at which the container cannot have changed
 * them.
 */
#pragma once

#include "runtime/bundle_state.h"

/* `start` and `exec` are not told the bundle, so `create` leaves links to it.
 * `run` never `waits`. */
int start_expect(const char *id, const char *bundle, bool waits, struct error *error);
/* NULL if there is no link. The caller frees it. */
char *start_bundle_of(const char *id);
int start_prepare(const char *id, struct error *error);
/* At `delete`. */
void start_end(struct bundle *bundle);
/* Returns once the container is forgotten, which is at once if it was never expected. */
void start_await_delete(const char *id);
