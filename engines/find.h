/* Finding engines, and containers in whichever of them. All of it honours DOCKER_HOST. */
#pragma once

#include "engines/container.h"

/* The sockets to try: DOCKER_HOST's, else the usual ones that exist. -ENOENT if there is none. */
int engine_sockets(struct texts *sockets, struct error *error);
/* Asks each in turn, for a container's present name or an id prefix. It need not run. */
int engine_find(const char *name, struct container *container, struct error *error);
/* [{"id", "name"}] for the running containers of every engine. -ENOENT if there is no engine. */
int engine_list_running(json_object **containers, struct error *error);
/*
 * The same with stopped ones, some perhaps twice. With a `name`, it may leave the others out. Where
 * an engine does not answer, as Podman seldom does, its files are found through the sandboxes'
 * directories.
 */
json_object *engine_list_all(const char *name, json_object *sandboxes);
