/*
 * Who gave a container a variable or an argument. An engine merges the operator's with the image's
 * and a linked container's, so they are told apart here, by what the engine has stored.
 */
#pragma once

#include "engines/adapter.h"

enum giver {
    GIVER_OPERATOR, /* which includes whoever wrote a pod, or a bundle of no known engine */
    GIVER_IMAGE,
    GIVER_LINK,
    GIVER_UNKNOWN, /* the image cannot be read */
};

/* Set the first three. The rest is read at the first question, which most containers never ask. */
struct givers {
    json_object *config;
    const char *bundle;
    const struct spec *spec;

    bool is_read;
    enum giver of_rest;
    json_object *known;    /* givers, by their texts without what an engine may change in them */
    json_object *linked;   /* the names of variables, as keys */
    struct texts imported; /* the names that the image asks Podman for; one may end in '*' */
};

void givers_free(struct givers *givers);
/* `text` is an argument, or NAME=VALUE. */
enum giver giver_of(struct givers *givers, const char *text);
