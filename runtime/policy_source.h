/* Where a container's policy comes from: a mounted file, else a variable, and never its image. */
#pragma once

#include "runtime/giver.h"

/* Finds the sources in an OCI config, and reads them into `spec`. What may be the image's is only
 * `offered`. */
int policy_source_read(struct givers *givers, struct spec *spec, struct error *error);
/* Whether anybody has given it a policy, be that one that counts or not. */
bool policy_source_is_named(json_object *config);
/* Whether the container would find a file where its policy is mounted, be that a policy or not. */
bool policy_source_shows_file(json_object *config);
