/* What a container's processes need for its broker: placeholders for handles, and trust. */
#pragma once

#include "inspector/origin.h"

/* Replaces each handle in a process's environment and arguments. The operator's become loans. */
int brokering_lend(json_object *process, const struct origin *origin, struct spec *spec,
                   struct error *error);
/* Points the usual variables to the authority, if the spec `trusts_broker`. */
void brokering_point(json_object *process, struct spec *spec);
/* As trust_make_bundle(), with the files of the container that `config` describes. */
int brokering_make_bundle(json_object *config, const struct spec *spec, char **text,
                          struct error *error);
