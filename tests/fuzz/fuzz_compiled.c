/*
 * What a compiler that has been taken over could hand to root, to the resolver and to the recorder.
 * An input is a policy's text, which is compiled; then a NUL, and bytes that overwrite the result.
 */
#include "compiler/emit.h"
#include "loader/matching.h"
#include "policies/judge.h"
#include "policies/packed.h"

#include "tests/unit/loader/fake_maps.h"

#define TAG 0x123456

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool is_another(uint32_t tag)
{
    return tag != TAG;
}

static void check_entries(const struct compiled *compiled)
{
    struct ruleset ruleset = {.id = OWNER_RULESET | TAG, .compiled = compiled};
    struct ruleset neighbour = {.id = OWNER_RULESET | (TAG + 1), .compiled = compiled};
    struct attempt attempt = {
        .addr = addr_from_v4(0x010200c0), .port = 443, .protocol = PROTOCOL_TCP};

    if (ruleset_write(&fake_kernel, &ruleset) == 0) {
        matching_address(&fake_kernel, &ruleset, 0, &attempt);
        matching_chain(&fake_kernel, &ruleset, 0, &attempt, "eu.a.test a.test");
    }
    /* Nothing is found under another ruleset's tag, and all goes with its own. */
    assert(!(matching_address(&fake_kernel, &neighbour, 0, &attempt) &
             ~(FOUND_BOUNDED | FOUND_WATCHED)));
    assert(!matching_chain(&fake_kernel, &neighbour, 0, &attempt, "eu.a.test"));
    ruleset_prune(&fake_kernel, is_another);
    assert(fake_rule_entries() == 0);
    ruleset_write(&fake_kernel, &ruleset);
    ruleset_delete(&fake_kernel, &ruleset);
    assert(fake_rule_entries() + fake_map(MAP_LIMITS)->entries.count == 0);
}

static void check_rules(struct bytes packed, const struct policy *unspoilt)
{
    AUTO_POLICY struct policy policy = {0};
    int err = policy_unpack(&policy, packed.at, packed.len);

    assert(!unspoilt || (!err && policy_compare(&policy, unspoilt) == 0));
    free(policy_format(&policy));
    policy_judge_name(&policy, "eu.a.test", PROTOCOL_TCP, 443);
    policy_judge_address(&policy, &(struct addr){0}, PROTOCOL_TCP, 443);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = must(strndup((const char *)data, size));
    AUTO_POLICY struct policy policy = {0};
    struct host host = {.name = "a.test"};
    size_t len = 0, at = strlen(text) + 1;

    if (policy_load(&policy, text, &(struct error){""}))
        return 0;
    AUTO_FREE char *bytes = emit_compiled(&policy, &(struct hosts){&host, 1}, false, &len);

    /* Each three bytes are a place and its new value. */
    for (size_t i = at; i + 3 <= size; i += 3)
        bytes[(data[i] << 8 | data[i + 1]) % len] = (char)data[i + 2];
    const struct compiled *compiled = compiled_open(bytes, len);

    if (compiled) {
        check_entries(compiled);
        check_rules(compiled_section(compiled, SECTION_RULES), at + 3 > size ? &policy : NULL);
    }
    return 0;
}
