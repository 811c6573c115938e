#include "resolver/share.h"

#include <sys/param.h>

#define RESERVED 128 /* the link, the maps, idle upstream sockets, descriptors in transit */
#define SHARES_MIN 16
#define SHARES_MAX 8192 /* bounds memory where descriptors are plentiful */
#define ALWAYS_ALLOWED 2

static uint32_t shares_free;

void share_init(uint64_t descriptor_limit)
{
    uint64_t needed = RESERVED + (uint64_t)TENANT_SOCKETS * resolver.limits.max_sandboxes;
    uint64_t spare = descriptor_limit > needed ? (descriptor_limit - needed) / 2 : 0;

    shares_free = (uint32_t)MIN(MAX(spare, SHARES_MIN), SHARES_MAX);
}

/* A sandbox may hold a quarter of what is still free, so the more that flood, the less each gets.
 */
bool share_take(const struct tenant *tenant)
{
    uint32_t held = tenant->pending_count + tenant->connection_count;

    if (shares_free == 0 || (held >= ALWAYS_ALLOWED && held >= shares_free / 4))
        return false;
    shares_free--;
    return true;
}

void share_return(void)
{
    shares_free++;
}
