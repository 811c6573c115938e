/* The files of policies/presets/, built in. */
#pragma once

#include "base/util.h"

struct preset {
    const char *name, *text;
};

/* Sorted by name, and ended by one without a name. */
extern const struct preset presets[];

const struct preset *preset_find(const char *name);
