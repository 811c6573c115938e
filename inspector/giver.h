/* Who gave a container a variable or an argument. */
#pragma once

#include "inspector/origin.h"
#include "protocol/image_link.h"

/* `text` is an argument, or NAME=VALUE. Returns an enum giver, or a negative errno. */
int giver_of(const struct origin *origin, const struct spec *spec, const char *text,
             struct error *error);
