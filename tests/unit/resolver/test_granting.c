#include "resolver/grants/granting.h"
#include "resolver/grants/restore.h"

#include "harness.h"

static uint32_t seconds_left(const struct sandbox *sandbox, const char *address)
{
    return kernel.grants[find_grant(sandbox->id, addr_of(address))].slots[0].expires_s -
           (uint32_t)(resolver.now_ns / NS_PER_S);
}

/* Name number `name` at address number `address`. */
static bool resolves_numbered(struct sandbox *sandbox, int name, int address)
{
    AUTO_FREE char *name_text = xasprintf("n%d.w.test", name);
    AUTO_FREE char *address_text = xasprintf("192.0.2.%d", address);

    return resolves(sandbox, name_text, address_text);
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

static void a_crowded_address_keeps_the_name_with_its_own_ports(void **state)
{
    struct sandbox *sandbox = new_sandbox(0, "ssh.test:22 web.test:443 *.w.test:443");

    (void)state;
    assert_true(resolves(sandbox, "ssh.test", "192.0.2.1"));
    assert_true(resolves(sandbox, "web.test", "192.0.2.1"));
    for (int i = 0; i < 40; i++)
        assert_true(resolves_numbered(sandbox, i, 1));
    assert_true(text_starts_with(granted(sandbox, "192.0.2.1"), "n39.w.test ssh.test web.test"));
    for (int i = 26; i < 40; i++) {
        AUTO_FREE char *name = xasprintf("n%d.w.test", i);

        assert_holds(granted(sandbox, "192.0.2.1"), name);
    }
    assert_int_equal(resolver.counters->names, GRANT_SLOTS);
}

static void a_crowded_address_keeps_the_names_that_the_broker_asks_for(void **state)
{
    const char *const policies[] = {"*.w.test https://api.test/v1", "*.w.test *+inspect"};

    (void)state;
    for (uint32_t number = 0; number < COUNT(policies); number++) {
        struct sandbox *sandbox = new_sandbox(number, policies[number]);

        for (int i = 0; i < ADDRESS_SLOTS + 10; i++)
            assert_true(resolves_numbered(sandbox, i, 1));
        for (int i = 0; i < ADDRESS_SLOTS + 10; i++) {
            AUTO_FREE char *name = xasprintf("n%d.w.test", i);

            assert_int_equal(strstr(granted(sandbox, "192.0.2.1"), name) != NULL, i >= 10);
        }
    }
}

static void pages_of_names_have_a_limit_and_cost_no_address(void **state)
{
    struct sandbox *sandbox = new_sandbox(0, "*.w.test *+inspect");

    (void)state;
    resolver.limits.max_grants = 3;
    assert_true(resolves_numbered(sandbox, 1000, 2));
    for (int i = 0; i < 100; i++)
        assert_true(resolves_numbered(sandbox, i, 1));
    assert_int_equal(sandbox->counters->grants, 2 + 3);
    assert_true(resolves_numbered(sandbox, 1001, 3));
    assert_int_equal(sandbox->counters->grants_evicted, 0);
    assert_string_equal(granted(sandbox, "192.0.2.2"), "n1000.w.test");
    assert_holds(granted(sandbox, "192.0.2.1"), "n40.w.test");
}

static void a_page_of_names_is_taken_from_the_biggest_holder(void **state)
{
    struct sandbox *hog = new_sandbox(0, "*.w.test");
    struct sandbox *neighbour = new_sandbox(1, "*.w.test *+inspect");

    (void)state;
    map_budget[HOLDING_GRANTS] = 10;
    for (int i = 0; i < 10; i++)
        assert_true(resolves_numbered(hog, 1000 + i, 10 + i));
    for (int i = 0; i < 40; i++)
        assert_true(resolves_numbered(neighbour, i, 1));
    assert_holds(granted(neighbour, "192.0.2.1"), "n0.w.test");
    assert_int_equal(hog->counters->grants, 10 - 3);
}

static void a_crowded_address_keeps_each_name_that_it_answered_or_answers_no_more(void **state)
{
    AUTO_FREE char *policy = NULL;

    (void)state;
    for (size_t i = 0; i <= HELD_SLOTS_MAX; i++) {
        AUTO_FREE char *entry = xasprintf("n%zu.w.test:%zu ", i, 1000 + i);

        text_append(&policy, entry);
    }
    struct sandbox *sandbox = new_sandbox(0, policy);

    for (int round = 0; round < 3; round++)
        for (int i = 0; i < 40; i++)
            assert_true(resolves_numbered(sandbox, round % 2 ? 39 - i : i, 1));
    int answered = 40;

    while (resolves_numbered(sandbox, answered, 1))
        answered++;
    assert_int_equal(answered, HELD_SLOTS_MAX);
    for (int i = 0; i < answered; i++) {
        AUTO_FREE char *name = xasprintf("n%d.w.test", i);

        assert_true(resolves_numbered(sandbox, answered - 1 - i, 1));
        assert_holds(granted(sandbox, "192.0.2.1"), name);
    }
    assert_holds(take_events(), "deny grants-full");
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

/* The last slot of the address whose name ends so, or -1. */
static int last_slot_of(const struct sandbox *sandbox, const char *ending)
{
    AUTO_FREE char *names = xstrdup(granted(sandbox, "192.0.2.1"));
    char *rest = names;
    int last = -1;

    for (int slot = 0; rest; slot++)
        if (text_ends_with(strsep(&rest, " "), ending))
            last = slot;
    return last;
}

/* A connection may be anywhere in the slots, so what opens or shuts a port only ever moves on. */
static void no_rule_moves_to_an_earlier_slot(void **state)
{
    enum {
        RULES = 24
    };
    AUTO_FREE char *policy = xstrdup("*:22 *:23 ");
    int last[RULES];
    unsigned seed = 1;

    (void)state;
    for (int i = 0; i < RULES; i++) {
        AUTO_FREE char *entry = i < 2 ? xasprintf("!*.r%d.test:%d ", i, 22 + i)
                                      : xasprintf("*.r%d.test:%d ", i, 1000 + i);

        text_append(&policy, entry);
        last[i] = -1;
    }
    struct sandbox *sandbox = new_sandbox(0, policy);

    for (int i = 0; i < 1000; i++, pass_seconds(rand_r(&seed) % 2)) {
        int asked = rand_r(&seed) % (1 + rand_r(&seed) % RULES);
        AUTO_FREE char *name = xasprintf("n%d.r%d.test", rand_r(&seed) % 10, asked);

        assert_true(resolves(sandbox, name, "192.0.2.1"));
        assert_true(text_starts_with(granted(sandbox, "192.0.2.1"), name));
        for (int rule = 0; rule < RULES; rule++) {
            AUTO_FREE char *ending = xasprintf(".r%d.test", rule);
            int now = last_slot_of(sandbox, ending);

            assert_true(now >= last[rule]);
            last[rule] = now;
        }
    }
    assert_int_equal(sandbox->counters->grants, 2);
}

static void a_name_that_left_an_address_makes_no_other_move_back(void **state)
{
    struct sandbox *sandbox = new_sandbox(0, "*.w.test");
    const struct packet *packet =
        pack(new_reply("db", LDNS_RR_TYPE_A, RECORDS("db. 10 A 192.0.2.2")));
    struct question question = question_of("db", LDNS_RR_TYPE_A);
    struct granting granting = {sandbox->table, "db", 100, NULL};
    struct addr addr = addr_of("192.0.2.1");
    AUTO_FREE struct answer *answer = NULL;

    (void)state;
    assert_int_equal(answer_parse(&question, ID, packet->bytes, packet->len, &answer), 0);
    assert_true(resolves_numbered(sandbox, 1, 1));
    assert_int_equal(granting_add(&granting, &addr, GUARD_NONE), 0);
    granting_end(&granting);
    assert_true(resolves_numbered(sandbox, 2, 1) && resolves_numbered(sandbox, 3, 1));
    assert_string_equal(granted(sandbox, "192.0.2.1"), "n3.w.test n1.w.test db n2.w.test");
    assert_int_equal(granting_end_stale(sandbox->table, "db", answer), 0);
    assert_string_equal(granted(sandbox, "192.0.2.1"), "n3.w.test n1.w.test n2.w.test n2.w.test");
}

/* When the last of the address's slots on its first page expires. */
static uint32_t longest_left(const struct sandbox *sandbox, const char *address)
{
    const struct grant *page = &kernel.grants[find_grant(sandbox->id, addr_of(address))];
    uint32_t last = 0;

    for (size_t i = 0; i < GRANT_SLOTS; i++)
        last = page->slots[i].expires_s > last ? page->slots[i].expires_s : last;
    return last - (uint32_t)(resolver.now_ns / NS_PER_S);
}

static void a_name_that_gives_way_leaves_its_time_to_its_heir(void **state)
{
    const char *const policies[] = {"*.w.test", "* !*.w.test:22"};
    unsigned seed = 1;

    (void)state;
    upstream_says("long.w.test", LDNS_RR_TYPE_A, RECORDS("long.w.test. 80000 A 192.0.2.1"));
    for (uint32_t number = 0; number < COUNT(policies); number++) {
        struct sandbox *sandbox = new_sandbox(number, policies[number]);

        ask(sandbox, "long.w.test", LDNS_RR_TYPE_A);
        for (int i = 0; i < 600; i++)
            assert_true(resolves_numbered(sandbox, rand_r(&seed) % 20, 1));
        assert_int_equal(last_slot_of(sandbox, "long.w.test"), -1);
        assert_in_range(longest_left(sandbox, "192.0.2.1"), 80001, 80001 + 80000 / 16);
    }
}

static void an_expired_name_goes_before_an_older_live_one(void **state)
{
    struct sandbox *sandbox = new_sandbox(0, "*.w.test");

    (void)state;
    upstream_says("long.w.test", LDNS_RR_TYPE_A, RECORDS("long.w.test. 80000 A 192.0.2.1"));
    ask(sandbox, "long.w.test", LDNS_RR_TYPE_A);
    for (int i = 0; i < 70; i++, pass_seconds(1000)) {
        assert_true(resolves_numbered(sandbox, i, 1));
        assert_holds(granted(sandbox, "192.0.2.1"), "long.w.test");
    }
    assert_int_equal(resolver.counters->names, GRANT_SLOTS);
}

static void a_name_that_only_shuts_leaves_no_time_to_one_that_opens(void **state)
{
    struct sandbox *sandbox = new_sandbox(0, "192.0.2.0/24:80 !*.w.test:80 *.w.test:443");

    (void)state;
    upstream_says("old.w.test", LDNS_RR_TYPE_A, RECORDS("old.w.test. 80000 A 192.0.2.1"));
    ask(sandbox, "old.w.test", LDNS_RR_TYPE_A);
    set_policy(sandbox, "192.0.2.0/24:80 !*.w.test:80 *.new.w.test:443");
    for (int i = 0; i < 40; i++) {
        AUTO_FREE char *name = xasprintf("n%d.new.w.test", i);

        assert_true(resolves(sandbox, name, "192.0.2.1"));
    }
    assert_holds(granted(sandbox, "192.0.2.1"), "old.w.test");
    const struct grant *page = &kernel.grants[find_grant(sandbox->id, addr_of("192.0.2.1"))];
    int long_lasting = 0;

    for (size_t i = 0; i < GRANT_SLOTS; i++)
        long_lasting += page->slots[i].expires_s > resolver.now_ns / NS_PER_S + 4000;
    assert_int_equal(long_lasting, 1);
}

static void names_that_were_taken_over_give_way_to_new_ones(void **state)
{
    struct grant page = {0};
    struct addr addr = addr_of("192.0.2.1");

    (void)state;
    for (uint32_t id = 1; id <= GRANT_SLOTS; id++) {
        AUTO_FREE char *name = xasprintf("n%u.old.test", id);

        maps_add_name((struct name_key){1, id, 0}, name);
        page.slots[id - 1] = (struct grant_slot){id, (uint32_t)(resolver.now_ns / NS_PER_S) + 99};
    }
    maps_set_grant(1, &addr, &page);
    assert_int_equal(restore_tables(), 0);
    struct sandbox *sandbox = new_sandbox(0, "*.old.test:22 *.w.test:443");

    for (int i = 0; i < 10; i++)
        assert_true(resolves_numbered(sandbox, i, 1));
    for (int i = 0; i < 10; i++) {
        AUTO_FREE char *name = xasprintf("n%d.w.test", i);

        assert_holds(granted(sandbox, "192.0.2.1"), name);
    }
    assert_holds(granted(sandbox, "192.0.2.1"), ".old.test");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(fresh_grants_are_not_written_again),
        HARNESS_TEST(ttl_counts_when_it_is_longer_and_never_shortens),
        HARNESS_TEST(a_failed_write_fails_the_answer_unless_anything_goes),
        HARNESS_TEST(least_recently_renewed_goes_at_max_grants),
        HARNESS_TEST(a_crowded_address_keeps_the_name_with_its_own_ports),
        HARNESS_TEST(a_crowded_address_keeps_each_name_that_it_answered_or_answers_no_more),
        HARNESS_TEST(grants_are_shared_fairly),
        HARNESS_TEST(names_are_shared_fairly),
        HARNESS_TEST(ids_in_use_are_skipped_after_they_wrap),
        HARNESS_TEST(a_new_resolver_takes_over),
        HARNESS_TEST(a_new_chain_replaces_the_old_unless_that_shuts),
        HARNESS_TEST(a_crowded_address_keeps_the_names_that_the_broker_asks_for),
        HARNESS_TEST(pages_of_names_have_a_limit_and_cost_no_address),
        HARNESS_TEST(a_page_of_names_is_taken_from_the_biggest_holder),
        HARNESS_TEST(chains_are_taken_over_whole),
        HARNESS_TEST(an_answer_fails_sooner_than_a_denial_is_forgotten),
        HARNESS_TEST(random_traffic_keeps_the_promises),
        HARNESS_TEST(a_name_that_gives_way_leaves_its_time_to_its_heir),
        HARNESS_TEST(an_expired_name_goes_before_an_older_live_one),
        HARNESS_TEST(a_name_that_only_shuts_leaves_no_time_to_one_that_opens),
        HARNESS_TEST(names_that_were_taken_over_give_way_to_new_ones),
        HARNESS_TEST(no_rule_moves_to_an_earlier_slot),
        HARNESS_TEST(a_name_that_left_an_address_makes_no_other_move_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
