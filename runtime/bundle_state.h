/* What postern-runc holds of the container that a call is about. */
#pragma once

#include "protocol/spec.h"

struct bundle {
    const char *id;
    char *path;
    json_object *config;
    char *directory; /* as stores_directory() */
    struct spec spec;
    /* For `create` and `run` alone. */
    bool is_new, waits_for_start, has_stand_in;
};

static inline void bundle_free(struct bundle *bundle)
{
    free(bundle->path);
    free(bundle->directory);
    json_object_put(bundle->config);
    spec_free(&bundle->spec);
}
