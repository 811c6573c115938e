/* Confining what runs already, and again when it comes back. Each prints its warnings. */
#pragma once

#include "engines/container.h"

/* A container, or a user's slice. */
struct attachable {
    const char *id, *name;
    const void *subject;
    /* `given` has the policy, the operator's consent, and perhaps a name. */
    int (*attach)(const void *subject, const struct spec *given, struct error *error);
};

struct attachable attachable_of(const struct container *container);
/* For an `attach` function: completes `spec` from `given`, and asks the daemon. */
int attach_send(struct spec *spec, const struct spec *given, const char *name, int netns,
                struct error *error);
/* The first time. `given` becomes its record. */
int attach_and_record(const struct attachable *it, const struct spec *given, struct error *error);
/* It runs already, so if the record's policy will no longer do, it gets none at all. */
int attach_again(const struct attachable *it, struct error *error);

/* attach_and_record(), for the container of that name. */
int engine_attach(const char *name, struct spec *given, struct error *error);
/* Tells the daemon how a confined container is weak now; or with NULL, that a record is gone. */
int attach_review(const struct container *container, const struct spec *record,
                  struct error *error);
