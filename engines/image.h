/*
 * An image's configuration, whose author may want it to be misread. Engines take a key in any case
 * of letters, and merge a key that comes twice. So a file that does either is not read at all.
 */
#pragma once

#include "base/json.h"

/* NULL if it cannot be read, or has a key twice. The caller puts it. */
json_object *image_read_file(const char *path);
/* Adds the "config" of an image's file to an array. False if it is NULL or ambiguous. */
bool image_add_config(json_object *configs, json_object *image);
/* The variables of one of those, as an array or NULL. */
json_object *image_variables(json_object *config);
/*
 * Adds those of every image that a digest leads to in a directory of blobs, since the engine may
 * have chosen any. False if there is none, or one is ambiguous.
 */
bool image_add_blobs(json_object *configs, const char *blobs, const char *digest);
