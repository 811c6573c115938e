/*
 * The store of secrets, which only root reads. A secret's *handle* lends it to whatever container
 * it is given to. That container sees a *placeholder* instead, which is made from the handle and
 * the container's id: it tells nothing of the handle, and is of no use in any other sandbox.
 */
#pragma once

#include <sha2.h>

#include "protocol/spec.h"

#define HANDLE_MARK "postern_handle_"
#define HANDLE_LEN (sizeof(HANDLE_MARK) - 1 + 32)
#define SECRET_BYTES_MAX 8192
#define SECRETS_MAX 1024
#define LOANS_MAX 32 /* for one sandbox */

struct secret {
    char *name, *handle;
    char *hosts;           /* --for, in normal form */
    char *header, *prefix; /* or NULL */
    char *value, *file;    /* one of the two */
};

struct secrets ARRAY(struct secret);

void secret_free(struct secret *secret);
void secrets_free(struct secrets *secrets);
json_object *secret_to_json(const struct secret *secret);
void secret_from_json(json_object *object, struct secret *secret);

/* -ENOENT if there is none. */
int secret_read(const char *name, struct secret *secret, struct error *error);
/* Fails if one cannot be read. */
int secrets_read_all(struct secrets *secrets, struct error *error);
int secret_write(const struct secret *secret, struct error *error);
int secret_remove(const char *name, struct error *error);

/* A key as people save or paste it, without what is around it. The caller frees `value`. */
int secret_clean(const char *text, size_t len, char **value, struct error *error);
/* Its own, or its file's as that is now. */
int secret_value(const struct secret *secret, char **value, struct error *error);

/* The first handle in a text, or NULL. */
const char *handle_find(const char *text);
/* How a placeholder of this secret ends in this sandbox. */
const char *secret_digest_for(const struct secret *secret, const struct spec *spec,
                              char digest[SHA256_DIGEST_STRING_LENGTH]);
/* Adds it to the spec's loans, and returns its placeholder there. NULL past LOANS_MAX. */
const char *secret_lend(const struct secret *secret, struct spec *spec, struct error *error);
/* Whether the loan was made with the handle that the secret has now. */
bool secret_is_lent(const struct secret *secret, const struct loan *loan, const struct spec *spec);
/*
 * Lends each secret whose handle stands in `text`, and sets `replaced` to the text with
 * placeholders; or to NULL if it has no handle. An unknown one is an error.
 */
int secrets_lend_all(const char *text, struct spec *spec, char **replaced, struct error *error);
