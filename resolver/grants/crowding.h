/* Which name an address with too many can do without. */
#pragma once

#include "resolver/grants/table.h"

/* How much a slot is needed. */
enum worth {
    WORTH_NOTHING,    /* expired, or its name is no longer listed */
    WORTH_SAME_RULE,  /* its heir matches the same rule */
    WORTH_SAME_PORTS, /* its heir's rule opens and shuts the same ports */
    WORTH_KEEPING,    /* without it, a port would close or open */
};

struct spare_slot {
    size_t at;
    size_t heir; /* a later slot that does the same, or `at` if there is none */
    enum worth worth;
};

/* Of the slots after the first, the oldest whose loss is least likely to change a verdict. */
struct spare_slot crowding_least_needed(const struct grant_table *table, const struct addr *addr,
                                        const struct held_slot *slots, size_t count);
