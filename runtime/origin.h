/*
 * What the engine's own files say about a container that is being created. Its API cannot be
 * asked: it does not answer until the runtime has returned.
 */
#pragma once

#include "engines/adapter.h"

/* The mount at `path` (/etc/hosts, say) if an engine made its file for another container. */
json_object *origin_shared_mount(json_object *config, const char *bundle, const struct spec *spec,
                                 const char *path);
/* Docker or Podman, if one of them made the container; else NULL. */
const struct adapter *origin_engine(json_object *config, const char *id, const char *bundle);
/* The engine that is building an image, if this is one of its RUN steps; else NULL. */
const struct adapter *origin_builder(json_object *config, const char *id, const char *bundle);
/* Whether that builder could drop what a process beside the step writes. */
bool origin_drops_late_output(json_object *config, const char *id, const char *bundle);
/* A directory that lasts as long as the container, if its engine has one. The caller frees it. */
char *origin_home(json_object *config, const char *id, const char *bundle);
/* Sets the spec's `kind`, its `home`, its labels, and its `name`: the engine's for the container,
 * else its short id. */
int origin_identify(json_object *config, const char *id, const char *bundle, struct spec *spec,
                    struct error *error);
/* Replaces the spec's `hosts` and its DNS. The container must not have run yet. */
void origin_describe_network(json_object *config, const char *id, const char *bundle,
                             struct spec *spec);
