/*
 * What root takes from the inspector, which may have been taken over. It chooses a container's
 * policy and variables. It gets no hook, capability, mount or path to write beyond what the engine
 * gave.
 */
#pragma once

#include "protocol/inspector_link.h"
#include "runtime/bundle_state.h"

#define ACCEPT_MALFORMED INSPECTOR_PROGRAM " gave a malformed result"

/* Reads the spec of a new container into `spec`, which must be empty. */
int accept_spec(const struct bundle *bundle, json_object *proposed, struct spec *spec,
                struct error *error);
/* Takes the variables and the arguments, and those of its capabilities that it keeps. */
int accept_process(json_object *process, json_object *proposed, struct error *error);
/* Applies the result of the step "create" to the bundle's spec and config. */
int accept_container(struct bundle *bundle, json_object *result, struct error *error);
