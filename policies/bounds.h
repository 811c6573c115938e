/* What the host's configuration does to every policy: `defaults`, `ceiling` and the limits. */
#pragma once

#include "base/config.h"
#include "policies/policy.h"

struct bounds {
    struct policy defaults, ceiling;
    struct policy build;        /* only after bounds_read_build() */
    struct policy of_namespace; /* only after bounds_read_namespace() */
    bool has_ceiling, has_build;
    char *namespace; /* if that has a ceiling */
    size_t max_entries, max_bytes;
    char *warnings; /* on doubtful lines of the two; or NULL */
};

int bounds_read(struct bounds *bounds, const struct config *config, struct error *error);
/* Adds `build-policy`, for a build step. It is then a second ceiling, though not
 * of the defaults. */
int bounds_read_build(struct bounds *bounds, const struct config *config, struct error *error);
/* Adds the ceiling of a pod's namespace, from its file. */
int bounds_read_namespace(struct bounds *bounds, const char *namespace, const char *path,
                          struct error *error);
/* Those that there are of the host's ceiling and the namespace's, and then NULL. */
const struct policy *bounds_ceiling(const struct bounds *bounds, size_t index);
void bounds_free(struct bounds *bounds);

/*
 * Checks a sandbox's own `policy` against the limits, adds the defaults, checks the sum against the
 * ceiling, adds the ceiling's denials and limits, and seals it. After a failure the policy must not
 * be used.
 */
int bounds_apply(const struct bounds *bounds, struct policy *policy, struct error *error);
