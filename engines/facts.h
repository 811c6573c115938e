#pragma once

#include "confine/attachable.h"
#include "engines/container.h"

/* What confine/hardening.h judges, of a container that is open, and of its sandbox's `spec`. */
void container_facts(const struct container *container, const struct spec *spec,
                     struct facts *facts);
struct engines_word container_engines_word(const struct container *container);
