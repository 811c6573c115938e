/*
 * Whoever describes a pod, a container or a build chooses its hosts entries and its nameservers.
 * With those, any listed name could lead anywhere, so under a ceiling they count only as far as
 * that covers them.
 */
#pragma once

#include "compiler/settings.h"

/* Bars what does not count, and sets a pod's domain. `policy` is its own, with the defaults. */
void network_bounds_apply(struct spec *spec, const struct policy *policy,
                          const struct settings *settings);
/* The warnings of any sandbox's policy, and a line for each thing that is barred; or NULL. */
char *network_bounds_warnings(const struct spec *spec);
