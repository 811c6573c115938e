/* A container's labels. Whoever built its image chose some, and whoever started it the others. */
#pragma once

#include "base/array.h"
#include "base/json.h"

#define LABELS_MAX 64
#define LABEL_BYTES_MAX 256 /* of KEY=VALUE; a longer one is left out */
/* Each event repeats them, so those of an image fill no more than this. */
#define IMAGE_LABELS_BYTES_MAX 1024

struct label {
    char *key, *value;
    bool is_own; /* its image does not have it */
};

struct labels ARRAY(struct label);

void labels_free(struct labels *labels);
/* Adds KEY=VALUE, as an operator typed it. */
int labels_parse(struct labels *labels, const char *text, struct error *error);
/*
 * Replaces them with those of `merged`, an object in which an engine has added the image's to the
 * container's own. Its own come first, so that no image can crowd them out.
 */
void labels_sort_out(struct labels *labels, json_object *merged, json_object *of_image);
/* Whether an object from labels_put(), which may be NULL, has every one of `wanted`. */
bool labels_match(const struct labels *wanted, json_object *object);
