#include "confine/capabilities.h"

#include <ctype.h>
#include <strings.h>
#include <sys/capability.h>

#include "base/config.h"

#define BITS 64

uint64_t capabilities_all(void)
{
    return ~0ULL >> (BITS - cap_max_bits());
}

uint64_t capability_parse(const char *name)
{
    AUTO_FREE char *full = xasprintf("%s%s", strncasecmp(name, "cap_", 4) ? "cap_" : "", name);
    cap_value_t value = 0;

    /* libcap would stop at the first character that cannot be part of a name. */
    for (const char *c = full; *c; c++)
        if (!isalpha((unsigned char)*c) && *c != '_')
            return 0;
    return cap_from_name(full, &value) == 0 && value < BITS ? 1ULL << value : 0;
}

int capabilities_parse(const char *list, uint64_t *set, struct error *error)
{
    AUTO_FREE char *copy = xstrdup(list ? list : "");
    uint64_t found = 0;

    for (char *rest = copy; rest;) {
        const char *name = strsep(&rest, ", \t");

        if (*name && !capability_parse(name))
            return fail(error, -EINVAL, "permit-capabilities: '%s' is no capability", name);
        found |= capability_parse(name);
    }
    *set = found;
    return 0;
}

uint64_t capabilities_permitted(void)
{
    AUTO(config_free) struct config config;
    struct error ignored;
    uint64_t set = 0;

    config_init(&config);
    if (config_read(&config, NULL, &ignored) == 0)
        (void)capabilities_parse(config.permit_capabilities, &set, &ignored);
    return set & ~CAPABILITIES_BYPASSING;
}

char *capabilities_format(uint64_t set)
{
    char *text = xstrdup("");

    for (cap_value_t value = 0; value < BITS; value++) {
        if (!(set >> value & 1))
            continue;
        AUTO_FREE char *before = text;
        char *name = must(cap_to_name(value));

        text = xasprintf("%s%s%s", before, *before ? ", " : "", name);
        cap_free(name);
    }
    for (char *c = text; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    return text;
}
