/* Rulesets for the loader's tests, as the compiler makes them. */
#pragma once

#include "compiler/emit.h"
#include "loader/ruleset.h"

#include "tests/unit/policies/reading.h"

static inline void made_free(struct ruleset *ruleset)
{
    free((void *)ruleset->compiled);
}
#define AUTO_RULESET AUTO(made_free)

static inline struct ruleset ruleset_of(uint32_t tag, const char *text, const char *hosts_text)
{
    AUTO_POLICY struct policy policy = policy_of(text);
    AUTO(hosts_free) struct hosts hosts = {0};
    size_t len = 0;

    hosts_add_text(&hosts, hosts_text);
    char *bytes = emit_compiled(&policy, &hosts, false, &len);

    return (struct ruleset){.id = OWNER_RULESET | tag,
                            .compiled = must((void *)compiled_open(bytes, len))};
}
