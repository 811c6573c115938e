/* An engine's HTTP reply. */
#include <assert.h>

#include "engines/api.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_JSON json_object *body = NULL;
    struct error error = {""};
    int err = api_parse_reply((const char *)data, size, &body, &error);

    assert(err ? !body && error.text[0] : body != NULL);
    for (const char *c = error.text; *c; c++)
        assert(*c >= ' ' && *c <= '~');
    return 0;
}
