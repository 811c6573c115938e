/* Many names at one address. */
#include "resolver/grants/granting.h"
#include "resolver/grants/restore.h"

#include "harness.h"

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
        HARNESS_TEST(a_crowded_address_keeps_the_name_with_its_own_ports),
        HARNESS_TEST(a_crowded_address_keeps_the_names_that_the_broker_asks_for),
        HARNESS_TEST(pages_of_names_have_a_limit_and_cost_no_address),
        HARNESS_TEST(a_page_of_names_is_taken_from_the_biggest_holder),
        HARNESS_TEST(a_crowded_address_keeps_each_name_that_it_answered_or_answers_no_more),
        HARNESS_TEST(no_rule_moves_to_an_earlier_slot),
        HARNESS_TEST(a_name_that_left_an_address_makes_no_other_move_back),
        HARNESS_TEST(a_name_that_gives_way_leaves_its_time_to_its_heir),
        HARNESS_TEST(an_expired_name_goes_before_an_older_live_one),
        HARNESS_TEST(a_name_that_only_shuts_leaves_no_time_to_one_that_opens),
        HARNESS_TEST(names_that_were_taken_over_give_way_to_new_ones),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
