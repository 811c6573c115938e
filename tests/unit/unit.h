/* cmocka, with the headers that it needs first, and seeded choices for property tests. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* Before cmocka, whose fail() is a macro. */
#include "base/util.h"

#include <cmocka.h>

static inline void assert_holds(const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        fail_msg("'%s' does not hold '%s'", text ? text : "(null)", part);
}

/* A number below `limit`. Every run of a test program makes the same choices. */
static inline size_t choose(size_t limit)
{
    static unsigned short seed[3] = {1, 2, 3};

    return (size_t)nrand48(seed) % limit;
}

#define CHOOSE(array) (array)[choose(COUNT(array))]
