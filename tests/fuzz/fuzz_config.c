/* Any bytes give a printable error, or limits that can be used. */
#include <assert.h>

#include "base/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(config_free) struct config config;
    struct error error = {""};

    config_init(&config);

    int r = config_parse(&config, "fuzz", (const char *)data, size, &error);

    assert((r < 0) == (error.text[0] != '\0'));
    for (const char *c = error.text; *c; c++)
        assert(*c >= ' ' && *c <= '~');
    assert(config.dns.max_grants && config.dns.max_sandboxes && config.events_per_second);
    return 0;
}
