/*
 * An image's configuration, whose author may want it to be misread. Engines take a key in any case
 * of letters, and merge a key that comes twice. So a file that does either is not read at all.
 */
#pragma once

#include "base/json.h"

/*
 * An array with the "config" of every image that a request names, since the engine may have chosen
 * any. NULL if one cannot be read, or is ambiguous. The caller puts it.
 */
json_object *image_configs(json_object *request);
/* The variables of one of those, as an array or NULL. */
json_object *image_variables(json_object *config);
/* The JSON in a file that the request lists, or NULL. It may have a key twice. */
json_object *image_read_json(const char *path);
