#include "resolver/grants/restore.h"

#include "harness.h"

static uint32_t seconds_left(const struct sandbox *sandbox, const char *address)
{
    return kernel.grants[find_grant(sandbox->id, addr_of(address))].slots[0].expires_s -
           (uint32_t)(resolver.now_ns / NS_PER_S);
}

static void fresh_grants_are_not_written_again(void **state)
{
    struct sandbox *sandbox = new_sandbox(0, "a.test");

    (void)state;
    for (int i = 0; i < 1000; i++, pass_seconds(1)) {
        assert_true(resolves(sandbox, "a.test", "192.0.2.1"));
        assert_in_range(seconds_left(sandbox, "192.0.2.1"), 3601, 3601 + 3600 / 16);
    }
    assert_int_equal(kernel.grant_writes, 5);
}

static void ttl_counts_when_it_is_longer_and_never_shortens(void **state)
{
    struct sandbox *sandbox = new_sandbox(0, "a.test b.test");

    (void)state;
    resolver.limits.grant_min_seconds = 2;
    upstream_says("a.test", LDNS_RR_TYPE_A, RECORDS("a.test. 15 A 192.0.2.1"));
    ask(sandbox, "a.test", LDNS_RR_TYPE_A);
    assert_true(resolves(sandbox, "b.test", "192.0.2.1"));
    assert_string_equal(granted(sandbox, "192.0.2.1"), "b.test a.test");
    assert_int_equal(seconds_left(sandbox, "192.0.2.1"), 11);
    assert_true(resolves(sandbox, "a.test", "192.0.2.1"));
    assert_string_equal(granted(sandbox, "192.0.2.1"), "a.test a.test b.test");
    assert_int_equal(seconds_left(sandbox, "192.0.2.1"), 16);
}

static void a_failed_write_fails_the_answer_unless_anything_goes(void **state)
{
    struct sandbox *sandbox = new_sandbox(0, "a.test");

    (void)state;
    kernel.name_error = -E2BIG;
    assert_false(resolves(sandbox, "a.test", "192.0.2.1"));
    kernel.name_error = 0;
    kernel.grant_error = -E2BIG;
    assert_string_equal(ask(sandbox, "a.test", LDNS_RR_TYPE_A), "SERVFAIL");
    assert_int_equal(resolver.counters->names, 0);
    assert_int_equal(sandbox->counters->grants_full, 2);
    set_policy(sandbox, "*:443 a.test:22");
    assert_false(resolves(sandbox, "a.test", "192.0.2.1"));
    set_policy(sandbox, "* a.test");
    assert_true(resolves(sandbox, "a.test", "192.0.2.1"));
    assert_true(resolves(sandbox, "b.test", "192.0.2.1"));
}

static void least_recently_renewed_goes_at_max_grants(void **state)
{
    struct sandbox *sandbox = new_sandbox(0, "*.w.test");

    (void)state;
    resolver.limits.max_grants = 2;
    for (const int *i = (int[]){1, 2, 1, 3, 0}; *i; i++)
        assert_true(resolves_numbered(sandbox, *i, *i));
    assert_string_equal(granted(sandbox, "192.0.2.1"), "n1.w.test");
    assert_string_equal(granted(sandbox, "192.0.2.2"), "");
    assert_int_equal(resolver.counters->names, 2);
    assert_int_equal(sandbox->counters->grants_evicted, 1);
}

static void share_a_full_map(enum holding kind)
{
    struct sandbox *hog = new_sandbox(0, "*.w.test"), *neighbour = new_sandbox(1, "*.w.test");

    map_budget[kind] = 10;
    for (int i = 0; i < 11; i++)
        assert_int_equal(resolves_numbered(hog, i, i), i < 10);
    for (int i = 0; i < 6; i++)
        assert_int_equal(resolves_numbered(neighbour, i, i), i < 5);
    assert_false(resolves_numbered(hog, 20, 20));
    assert_int_equal(hog->counters->grants, 5);
    assert_string_equal(granted(hog, "192.0.2.4"), "");
    assert_string_equal(granted(hog, "192.0.2.5"), "n5.w.test");

    pass_seconds(4000);
    assert_string_equal(granted(neighbour, "192.0.2.0"), "n0.w.test");
    for (int i = 20; i < 30; i++)
        assert_true(resolves_numbered(hog, i, i));
    assert_int_equal(neighbour->counters->grants, 0);
}

static void grants_are_shared_fairly(void **state)
{
    (void)state;
    share_a_full_map(HOLDING_GRANTS);
}

static void names_are_shared_fairly(void **state)
{
    (void)state;
    share_a_full_map(HOLDING_NAMES);
}

static void ids_in_use_are_skipped_after_they_wrap(void **state)
{
    struct sandbox *sandbox = new_sandbox(0, "*.w.test");

    (void)state;
    assert_true(resolves_numbered(sandbox, 1, 1));
    sandbox->table->last_id = UINT32_MAX;
    assert_true(resolves_numbered(sandbox, 2, 2));
    assert_string_equal(granted(sandbox, "192.0.2.1"), "n1.w.test");
    assert_string_equal(granted(sandbox, "192.0.2.2"), "n2.w.test");
}

static void leave_behind(uint64_t owner, uint32_t id, const char *name, const char *address)
{
    struct addr addr = addr_of(address);
    struct grant grant = {.slots = {{id, (uint32_t)(resolver.now_ns / NS_PER_S) + 4000 + id}}};

    maps_add_name((struct name_key){owner, id, 0}, name);
    maps_set_grant(owner, &addr, &grant);
}

static void a_new_resolver_takes_over(void **state)
{
    struct addr hosts_entry = addr_of("192.0.2.9");

    (void)state;
    leave_behind(1, 7, "n1.w.test", "192.0.2.1");
    leave_behind(1, 8, "n2.w.test", "192.0.2.2");
    leave_behind(2, 1, "kept.test", "192.0.2.3");
    leave_behind(3, 1, "orphan.test", "192.0.2.4");
    leave_behind(OWNER_RULESET | 1, 1, "hosts.test", "192.0.2.9");
    maps_add_name((struct name_key){1, 9, 0}, "unheld.test");
    kernel.grants[0].slots[1].name_id = 10;

    assert_int_equal(restore_tables(), 0);
    struct sandbox *sandbox = new_sandbox(0, "*.w.test");

    table_of(2)->is_named = true;
    restore_drop_orphans();
    assert_int_equal(resolver.counters->names, 3);
    assert_int_equal(sandbox->counters->grants, 2);
    assert_true(find_grant(2, addr_of("192.0.2.3")) >= 0);
    assert_true(find_grant(3, addr_of("192.0.2.4")) < 0);
    assert_string_equal(granted(sandbox, "192.0.2.1"), "n1.w.test");

    resolver.limits.max_grants = 2;
    assert_true(resolves_numbered(sandbox, 3, 3));
    assert_string_equal(granted(sandbox, "192.0.2.1"), "");
    assert_string_equal(granted(sandbox, "192.0.2.2"), "n2.w.test");
    assert_true(find_grant(OWNER_RULESET | 1, hosts_entry) >= 0);
    maps_delete_grant(OWNER_RULESET | 1, &hosts_entry);
    maps_delete_name((struct name_key){OWNER_RULESET | 1, 1, 0});
}

static void ask_through(struct sandbox *sandbox, const char *target)
{
    AUTO_FREE char *alias = xasprintf("a.test. 10 CNAME %s.", target);
    AUTO_FREE char *address = xasprintf("%s. 10 A 192.0.2.1", target);

    upstream_says("a.test", LDNS_RR_TYPE_A, RECORDS(alias, address));
    assert_true(text_starts_with(ask(sandbox, "a.test", LDNS_RR_TYPE_A), "NOERROR;"));
}

static void a_new_chain_replaces_the_old_unless_that_shuts(void **state)
{
    struct sandbox *listed = new_sandbox(0, "a.test"), *open = new_sandbox(1, "* !x.test:22");

    (void)state;
    ask_through(listed, "x.test");
    ask_through(listed, "y.test");
    assert_string_equal(granted(listed, "192.0.2.1"), "a.test");
    assert_int_equal(resolver.counters->names, 2);
    ask_through(open, "x.test");
    ask_through(open, "y.test");
    assert_string_equal(granted(open, "192.0.2.1"), "a.test a.test");
}

static void chains_are_taken_over_whole(void **state)
{
    (void)state;
    leave_behind(1, 7, "a.test", "192.0.2.1");
    maps_add_name((struct name_key){1, 7, 1}, "x.test");
    maps_add_name((struct name_key){1, 9, 0}, "unheld.test");
    maps_add_name((struct name_key){1, 9, 2}, "past-a-gap.test");
    maps_add_name((struct name_key){1, 8, 1}, "headless.test");
    assert_int_equal(restore_tables(), 0);
    assert_non_null(table_find_name(table_of(1), "a.test x.test"));
    assert_int_equal(resolver.counters->names, 2);
}

static void an_answer_fails_sooner_than_a_denial_is_forgotten(void **state)
{
    struct sandbox *sandbox = new_sandbox(0, "* !*.w.test:22");

    (void)state;
    resolver.limits.max_grants = 2;
    for (int i = 0; i < 40; i++) /* any one of them shuts the port */
        assert_true(resolves_numbered(sandbox, i, 1));
    assert_true(resolves_numbered(sandbox, 2, 2));
    assert_false(resolves_numbered(sandbox, 3, 3));
    assert_true(resolves(sandbox, "other.test", "192.0.2.4"));
    assert_string_equal(granted(sandbox, "192.0.2.2"), "n2.w.test");
    pass_seconds(4000);
    assert_true(resolves_numbered(sandbox, 3, 3));
}

/* Whatever happens, an answer that was given has its grant, and the budgets hold. */
static void random_traffic_keeps_the_promises(void **state)
{
    struct sandbox *sandboxes[] = {new_sandbox(0, "*.w.test"), new_sandbox(1, "*.w.test"),
                                   new_sandbox(2, "*.w.test *+inspect")};
    unsigned seed = 1;

    (void)state;
    map_budget[HOLDING_GRANTS] = 20;
    map_budget[HOLDING_NAMES] = 60;
    resolver.limits.max_grants = 12;
    resolver.limits.grant_min_seconds = 100;
    for (int i = 0; i < 3000; i++, pass_seconds(rand_r(&seed) % 2)) {
        struct sandbox *sandbox = sandboxes[rand_r(&seed) % 8 % 3];
        int name = rand_r(&seed) % 50, address = rand_r(&seed) % (1 + rand_r(&seed) % 30);
        AUTO_FREE char *address_text = xasprintf("192.0.2.%d", address);
        AUTO_FREE char *name_text = xasprintf("n%d.w.test", name);

        kernel.grant_error = rand_r(&seed) % 50 ? 0 : -ENOMEM;
        if (resolves_numbered(sandbox, name, address)) {
            assert_true(text_starts_with(granted(sandbox, address_text), name_text));
            assert_true(seconds_left(sandbox, address_text) > 100);
        }
        assert_true(resolver.counters->names <= 60 && resolver.counters->total.grants <= 20);
        assert_true(sandbox->table->addresses <= 12 && sandbox->counters->grants <= 2 * 12);
    }
    assert_true(resolver.counters->total.grants_full && resolver.counters->total.grants_evicted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(fresh_grants_are_not_written_again),
        HARNESS_TEST(ttl_counts_when_it_is_longer_and_never_shortens),
        HARNESS_TEST(a_failed_write_fails_the_answer_unless_anything_goes),
        HARNESS_TEST(least_recently_renewed_goes_at_max_grants),
        HARNESS_TEST(grants_are_shared_fairly),
        HARNESS_TEST(names_are_shared_fairly),
        HARNESS_TEST(ids_in_use_are_skipped_after_they_wrap),
        HARNESS_TEST(a_new_resolver_takes_over),
        HARNESS_TEST(a_new_chain_replaces_the_old_unless_that_shuts),
        HARNESS_TEST(chains_are_taken_over_whole),
        HARNESS_TEST(an_answer_fails_sooner_than_a_denial_is_forgotten),
        HARNESS_TEST(random_traffic_keeps_the_promises),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
