/* The terms with which a sandbox begins. */
#pragma once

#include "compiler/compose.h"

struct admission {
    const struct spec *asked;
    const char *refusal; /* the daemon's, of a container that has restarted; or NULL */
    /* For a container that may have run before: its record, or why that cannot be read. */
    json_object *kept;
    const char *kept_error;
    struct error note; /* for the operator, if it begins with less than was asked for */
};

/*
 * Settles them, or refuses the sandbox. A container that has restarted and runs is never refused,
 * but denied everything.
 */
int admission_settle(struct admission *admission, struct terms *terms,
                     const struct settings *settings, struct error *error);
/* Where `build-policy` is set, gives it to a step that has no policy. */
void admission_give_build_policy(struct terms *terms, const struct settings *settings);
