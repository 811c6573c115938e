/* The JSON of `list` and `show`. Scripts read these fields: add to them, and change none. */
#pragma once

#include "daemon/registry.h"

const char *describe_mode(const struct sandbox *sandbox);
json_object *describe_summary(const struct sandbox *sandbox);
/* Without the keys that need its policy: see compiler/show.h. Its spec is for Postern's commands.
 */
json_object *describe_in_full(const struct sandbox *sandbox, bool with_spec);

/* These are for Postern's own commands. */
json_object *describe_name(const struct sandbox *sandbox);
void describe_config(json_object *into);
