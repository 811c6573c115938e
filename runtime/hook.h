/* The hook that has runc call postern-runc once a container's cgroup exists. */
#pragma once

#include "runtime/bundle_state.h"

/* Adds it, with the policy's sources for another `create`. Only crun needs its errors routed. */
void hook_set(json_object *config, const char *program, const struct spec *spec,
              bool routes_errors);
/* With the container's state on standard input. */
int hook_run(struct error *error);
/* Writes ca-bundle.pem, once the daemon has written ca.pem and the request is saved. */
int hook_write_certificates(struct bundle *bundle, struct error *error);
/* The hook that follows the end of a container with a broker. */
void hook_end(void);
/*
 * After `run --keep` that hook waits for `delete`, and BuildKit has made its layer by then. So this
 * returns in a child, and the parent does the hook's work once that has ended.
 */
int hook_end_unasked(const char *bundle, struct error *error);
