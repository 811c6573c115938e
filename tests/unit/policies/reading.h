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

static inline void assert_policy(const struct policy *policy, const char *expected)
{
    AUTO_FREE char *text = policy_format(policy);

    assert_string_equal(text, expected);
}
