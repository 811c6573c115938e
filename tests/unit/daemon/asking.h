/* Requests to the daemon of harness.h, for cmocka. */
#pragma once

#include "tests/unit/daemon/harness.h"
#include "tests/unit/unit.h"

static json_object *last_reply;

/* The request is written with ' for ". Returns the reply's errno. */
static inline PRINTF(1) int ask(const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_object_put(last_reply);
    last_reply = handle(text, strlen(text));
    return (int)json_get_int(last_reply, "code", 0);
}

static inline const struct ruleset *ruleset_of(const char *name)
{
    return ((struct sandbox *)must(sandbox_by_name(name)))->rules.ruleset;
}

static inline int start(void **state)
{
    (void)state;
    harness_start();
    return 0;
}

static inline int stop(void **state)
{
    (void)state;
    harness_stop();
    json_object_put(TAKE(last_reply));
    return 0;
}

#define DAEMON_TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)
