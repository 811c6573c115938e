/* Where a container's policy comes from: a mounted file, else a variable, and never its image. */
#pragma once

#include "inspector/origin.h"

/* Finds the sources in an OCI config, and reads them into `spec`. What may be the image's is only
 * `offered`. */
int policy_source_read(const struct origin *origin, struct spec *spec, struct error *error);
/* Whether the container would find a file where its policy is mounted, be that a policy or not. */
bool policy_source_shows_file(json_object *config);
