/*
 * Reading a policy from its sources. Clients do that themselves, so the daemon opens no file that a
 * user named; and the sources are kept, so that `reload` can read them again.
 */
#pragma once

#include "policies/policy.h"
#include "protocol/spec.h"

void sources_add_text(struct sources *sources, const char *origin, const char *text);
/* Stores `path` made absolute, with its symbolic links left in. */
void sources_add_file(struct sources *sources, const char *path);

/*
 * Reads every source of `spec`, and sets its `policy`, `policy_bytes` and `warnings`. A pipe is
 * read only the first time, and not if `is_again`. On -EINVAL `errors` holds every error, a line
 * each, and the caller frees it. The limits here are only what a control message can carry: the
 * daemon applies the configured ones.
 *
 * Root has postern-compiler parse them, unless all are entries that the operator has just typed.
 */
int sources_read(struct spec *spec, bool is_again, char **errors);
/* The same for a privileged caller, and always by the compiler. */
int sources_compile(struct spec *spec, bool is_again, char **errors);

/* Its first step and its last, between which comes source_texts_parse(). */
struct fetching {
    bool is_again, is_privileged;
};

json_object *sources_fetch(const struct sources *sources, const struct fetching *how);
int sources_take(struct spec *spec, json_object *request, json_object *result, char **errors);
