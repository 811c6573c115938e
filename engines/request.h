/* The attach request, which waits in a file of the bundle from one call of the runtime
 * to the next. */
#pragma once

#include "protocol/spec.h"

/* For any file of a bundle. One that is there keeps its mode. */
int request_write_file(const char *path, const char *text, mode_t mode, struct error *error);
int request_save(const char *bundle, const struct spec *spec, struct error *error);
/* Tells the daemon of a change to it, and then saves it. */
int request_tell(const char *op, const char *bundle, const struct spec *spec, struct error *error);
int request_load(const char *bundle, struct spec *spec, struct error *error);
/* The bundle's config.json. */
int request_load_config(const char *bundle, json_object **config, struct error *error);
