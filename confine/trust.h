/* Making a sandbox's clients trust its broker, with no change to its image. */
#pragma once

#include "protocol/spec.h"

struct trust_variable {
    const char *name;
    bool adds; /* to the client's own roots; else its file takes their place */
};

/* It ends with a NULL name. */
extern const struct trust_variable trust_variables[];

/* Asks the daemon whether the policy, with all that it will get, wants a broker. */
int trust_is_wanted(const struct spec *spec, bool *is_wanted, struct error *error);
/*
 * The new value of a variable, in the directory `info`. The file that it named `before`, unless
 * that is NULL, is noted in the spec. The caller frees it.
 */
char *trust_point(const struct trust_variable *variable, const char *before, const char *info,
                  struct spec *spec);

/* As certificates_copy_file(), for a file as the sandbox sees it. */
typedef size_t trust_copier(void *context, const char *path, FILE *to);
/* The text of ca-bundle.pem, once the daemon has written ca.pem; NULL if it needs none. */
char *trust_make_bundle(const struct spec *spec, trust_copier *copy, void *context);
