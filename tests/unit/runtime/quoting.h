#pragma once

#include "base/json.h"
#include "tests/unit/unit.h"

/* JSON with single quotes, which read better in C. */
static inline json_object *json(const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);

    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    return must(json_parse(copy, strlen(copy)));
}
