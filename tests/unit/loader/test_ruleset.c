#include "loader/ruleset.h"
#include "loader/upgrade.h"

#include "tests/unit/loader/compiled.h"
#include "tests/unit/loader/fake_maps.h"

#define EVERY_KIND                                                                                 \
    "* mode=audit a.test:1 a.test:2 !b.a.test *.a.test e*.a.test 192.0.2.0/24 192.0.2.1:7 ::/0"

#define HOSTS "192.0.2.9 a.test c.a.test\n"

static int clear(void **state)
{
    (void)state;
    fake_maps_clear();
    return 0;
}

static void what_a_failure_at_any_write_leaves_is_deleted(void **state)
{
    AUTO_RULESET struct ruleset ruleset = ruleset_of(1, EVERY_KIND, HOSTS);
    unsigned failures = 0;

    (void)state;
    for (failing_write = 1; ruleset_write(&fake_kernel, &ruleset); failing_write = ++failures + 1) {
        ruleset_delete(&fake_kernel, &ruleset);
        assert_int_equal(fake_rule_entries(), 0);
    }
    assert_int_equal(failures, ruleset.compiled->rule_count + 2 * 2);
    ruleset_delete(&fake_kernel, &ruleset);
    assert_int_equal(fake_rule_entries(), 0);
}

static bool is_second(uint32_t tag)
{
    return tag == 0x20202;
}

static void pruning_keeps_live_rulesets_and_the_resolvers_grants(void **state)
{
    AUTO_RULESET struct ruleset first = ruleset_of(0x10101, EVERY_KIND, HOSTS);
    AUTO_RULESET struct ruleset second = ruleset_of(0x20202, EVERY_KIND, HOSTS);

    (void)state;
    bpf_map_update_elem(MAP_GRANTS, &(struct grant_key){.owner = 0x10101}, &(struct grant){0}, 0);
    assert_int_equal(ruleset_write(&fake_kernel, &second), 0);
    size_t kept = fake_rule_entries();

    assert_int_equal(ruleset_write(&fake_kernel, &first), 0);
    ruleset_prune(&fake_kernel, is_second);
    assert_int_equal(fake_rule_entries(), kept);
    ruleset_delete(&fake_kernel, &second);
    assert_int_equal(fake_rule_entries(), 1);
}

static void the_kernel_saves_no_look_up_that_could_find_a_denial(void **state)
{
    static const struct {
        const char *policy;
        bool has_address_rules, denies_names;
    } cases[] = {{"a.test", false, false},
                 {"a.test !*:25", true, false},
                 {"* !*.a.test:25", true, true},
                 {"!a.test", false, true}};

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_RULESET struct ruleset ruleset = ruleset_of(1, cases[i].policy, HOSTS);
        struct sandbox_config config = {.flags = UINT16_MAX};

        ruleset_configure(&ruleset, &config);
        assert_int_equal(config.has_address_rules, cases[i].has_address_rules);
        assert_int_equal(config.flags, cases[i].denies_names ? 0 : CONFIG_DENIES_NO_NAME);
    }
}

/* Byte for byte as version 1 had it, on a little-endian machine. */
static void a_rule_of_version_1_is_copied_whole(void **state)
{
    static const uint8_t old[152] = {9, 0,  0, 0,  0, 0, 0, 0,    8, 0, 0, 0,   7,
                                     1, 80, 0, 90, 0, 3, 4, 0xc6, 1, 2, 0, '.', '*'};
    const struct upgrade *upgrade = upgrade_find("more_rules", 1);
    struct kernel_rule rule = {0};

    (void)state;
    *fake_map(MAP_OLDER) = (struct fake_map){sizeof(struct number_key), sizeof(old), {0}};
    for (uint32_t i = 0; i < 3; i++)
        bpf_map_update_elem(MAP_OLDER, &(struct number_key){64, 1, i}, old, 0);
    assert_int_equal(upgrade->old_size, sizeof(old));
    assert_int_equal(
        upgrade_entries(upgrade, MAP_OLDER, MAP_MORE_RULES, sizeof(struct number_key), 1), 0);
    assert_int_equal(fake_rule_entries(), 3);
    assert_int_equal(bpf_map_lookup_elem(MAP_MORE_RULES, &(struct number_key){64, 1, 2}, &rule), 0);
    assert_memory_equal(&rule,
                        (&(struct kernel_rule){.deadline_ns = 9,
                                               .next = 8,
                                               .prefixlen = 263,
                                               .port_min = 80,
                                               .port_max = 90,
                                               .protocols = 3,
                                               .shape = 4,
                                               .found = 0xc6,
                                               .has_parent = true,
                                               .pattern_len = 2,
                                               .pattern = ".*"}),
                        sizeof(rule));
    failing_write = 2;
    assert_int_equal(
        upgrade_entries(upgrade, MAP_OLDER, MAP_MORE_RULES, sizeof(struct number_key), 1), -ENOMEM);
    assert_null(upgrade_find("more_rules", 2));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(what_a_failure_at_any_write_leaves_is_deleted, clear),
        cmocka_unit_test_teardown(pruning_keeps_live_rulesets_and_the_resolvers_grants, clear),
        cmocka_unit_test_teardown(the_kernel_saves_no_look_up_that_could_find_a_denial, clear),
        cmocka_unit_test_teardown(a_rule_of_version_1_is_copied_whole, clear),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
