#include "protocol/compiled.h"

const struct compiled *compiled_open(const void *data, size_t len)
{
    const struct compiled *compiled = data;
    uint64_t whole = sizeof(*compiled);

    if (len < whole || strncmp(compiled->magic, COMPILED_MAGIC, sizeof(compiled->magic)) != 0)
        return NULL;
    for (int section = 0; section < SECTION_COUNT; section++)
        whole += compiled->sizes[section];
    return whole == len && compiled->total_limits <= LIMITS_MAX ? compiled : NULL;
}

struct bytes compiled_section(const struct compiled *compiled, enum section section)
{
    const char *at = (const char *)(compiled + 1);

    for (enum section earlier = 0; earlier < section; earlier++)
        at += compiled->sizes[earlier];
    return (struct bytes){at, compiled->sizes[section]};
}
