#include "policies/presets.h"

#include <strings.h>

const struct preset presets[] = {
#include "presets.inc"
    {NULL, NULL},
};

const struct preset *preset_find(const char *name)
{
    for (const struct preset *preset = presets; preset->name; preset++)
        if (strcasecmp(preset->name, name) == 0)
            return preset;
    return NULL;
}
