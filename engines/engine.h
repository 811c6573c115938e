/* What the commands need from Docker and Podman. All of it honours DOCKER_HOST. */
#pragma once

#include "base/json.h"

/*
 * Confines a running container, now and after each restart. `request` is an attach request that
 * holds the policy. Prints warnings, and returns an exit status.
 */
int engine_attach(const char *name, json_object *request, struct error *error);

/* The full id of a container, running or not, by its present name or an id prefix. */
int engine_container_id(const char *name, char **id);

/* [{"id", "name"}] for the running containers of every engine. -ENOENT if there is no engine. */
int engine_list_running(json_object **containers, struct error *error);

/* Attaches again as containers restart. Returns an exit status once none is left to watch. */
int engine_watch(void);
