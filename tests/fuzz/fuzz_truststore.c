/* A file of roots. What gains the authority can lose it again, and then has no trace of it. */
#include <assert.h>

#include "truststore/formats.h"

/* No certificate, but it has the name where the program looks for it. */
#define ENCODED "MABQb3N0ZXJuIHNhbmRib3ggMDEyMzQ1Njc4OWFiY2RlZg=="
#define DECODED "0\0Postern sandbox 0123456789abcdef"
#define AUTHORITY "-----BEGIN CERTIFICATE-----\n" ENCODED "\n-----END CERTIFICATE-----\n"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(content_free) struct content file = {memcpy(xcalloc(size + 1, 1), data, size), size};
    AUTO(content_free) struct content without = {0};
    AUTO(content_free) struct content with = {0};
    AUTO(content_free) struct content again = {0};
    AUTO(content_free) struct content twice = {0};

    if (!authority_pem() && !authority_set(AUTHORITY))
        abort();
    if (formats_remove(&file, &(struct content){0}, &without) && strlen(file.at) == size)
        assert(without.len <= size);
    if (!formats_add(&file, &with))
        return 0;
    assert(!formats_add(&with, &twice) && formats_remove(&with, &file, &again));
    assert(!memmem(again.at, again.len, DECODED, sizeof(DECODED) - 1));
    assert(file.at[0] == 0x30 || content_equals(&again, &file));
    return 0;
}
