/* Enough of TOML to look a few keys up in an engine's files. Postern changes none of those. */
#pragma once

#include "base/util.h"

struct toml_value {
    char *text; /* as it is written, and so fit to be copied; NULL if no file has the key */
    char *file;
};

void toml_value_free(struct toml_value *value);
/*
 * Finds the last value of a key such as "engine.runtime". `patterns` are globs for the files in the
 * engine's order, and end with NULL. The file `left_out` is not read.
 */
int toml_find(const char *const *patterns, const char *left_out, const char *key,
              struct toml_value *value, struct error *error);
/* The next string in a value, or NULL. Moves `*rest` past it. The caller frees it. */
char *toml_next_string(const char **rest);
