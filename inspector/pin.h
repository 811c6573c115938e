/*
 * A policy often lies in the project that its container may write. The file is then mounted on
 * itself, read-only. So is each directory on the way, writable, since a mount point cannot be
 * renamed.
 */
#pragma once

#include "protocol/spec.h"

/* For before the file is read: no link on its way may lie where this container can write. */
int pin_refuse_links(json_object *config, const char *file, struct error *error);
/* Adds those mounts, and sets the source's `pin`, if it needs them. Refuses where they cannot hold.
 */
int pin_add(json_object *config, struct source *source, struct error *error);
/* Whether the container that waits to start has got them where they belong. */
int pin_check(const struct spec *spec, pid_t pid, struct error *error);
/*
 * For a container whose policy was replaced on the host, which took its mount away: the file's real
 * path, if the container may have widened it since. Else NULL. The caller frees it.
 */
char *pin_find_doubted(const struct spec *spec);
