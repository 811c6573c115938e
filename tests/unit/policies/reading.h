/* Policies from text, for the tests beside this file. */
#pragma once

#include "policies/policy.h"
#include "tests/unit/unit.h"

static inline struct policy policy_of(const char *text)
{
    struct policy policy = {0};
    struct error error;

    if (policy_load(&policy, text, &error) < 0)
        fail_msg("%s", error.text);
    return policy;
}

/* As policy_of(), for what a person wrote. Returns its errors, which the caller frees, or NULL. */
static inline char *read_typed(const char *text, struct policy *policy)
{
    AUTO(policy_reader_free)
    struct policy_reader reader = {.max_entries = SIZE_MAX, .max_bytes = SIZE_MAX};

    policy_read_text(&reader, policy, "list", text, strlen(text));
    policy_seal(policy);
    return TAKE(reader.errors);
}

static inline void assert_policy(const struct policy *policy, const char *expected)
{
    AUTO_FREE char *text = policy_format(policy);

    assert_string_equal(text, expected);
}
