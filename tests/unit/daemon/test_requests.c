#include "policies/judge.h"

#include "tests/unit/daemon/asking.h"

static int attach(int cgroup, const char *kind, const char *name, const char *policy)
{
    return ask("{'op':'attach','cgroup_id':'%d','kind':'%s','name':'%s','policy':'%s'}", cgroup,
               kind, name, policy);
}

static int edit(const char *op, const char *name, const char *entries)
{
    return ask("{'op':'%s','name':'%s','policy':'%s'}", op, name, entries);
}

static size_t hosts_granted(const char *name)
{
    size_t count = 0;

    ARRAY_EACH (entry, &fake_map(MAP_NAMES)->entries)
        count += memcmp(*entry, &ruleset_of(name)->id, sizeof(uint64_t)) == 0;
    return count;
}

static void assert_policy(const char *name, const char *expected)
{
    AUTO_POLICY struct policy policy = policy_in(ruleset_of(name));
    AUTO_FREE char *text = policy_format(&policy);

    assert_string_equal(text, expected);
}

static void the_same_policy_is_written_once(void **state)
{
    (void)state;
    assert_int_equal(attach(1, "cgroup", "a", "x.test y.test"), 0);
    size_t entries = fake_rule_entries();

    assert_int_equal(attach(2, "run", "b", "y.test x.test"), 0);
    assert_int_equal(fake_rule_entries(), entries);
    assert_int_equal(edit("revoke", "a", "y.test"), 0);
    assert_policy("a", "x.test\n");
    assert_policy("b", "x.test\ny.test\n");
    assert_int_equal(edit("allow", "a", "y.test"), 0);
    assert_ptr_equal(ruleset_of("a"), ruleset_of("b"));
    assert_int_equal(ask("{'op':'detach','name':'b'}"), 0);
    retire_rulesets();
    assert_int_equal(fake_rule_entries(), entries);
}

static void deadlines_and_hosts_keep_rulesets_apart(void **state)
{
    (void)state;
    assert_int_equal(attach(1, "cgroup", "lasting", "x.test"), 0);
    assert_int_equal(attach(2, "cgroup", "timed", ""), 0);
    assert_int_equal(ask("{'op':'allow','name':'timed','policy':'x.test','seconds':600}"), 0);
    assert_int_equal(ask("{'op':'attach','cgroup_id':'3','kind':'run','name':'hosted','policy':"
                         "'x.test','hosts':[{'name':'x.test','address':'10.0.0.1'}]}"),
                     0);
    assert_int_equal(ruleset_of("lasting")->users, 1);
    assert_int_equal(hosts_granted("hosted"), 1);
}

/* handle() checks that the kernel, the disk and memory still agree. */
static void an_edit_that_fails_at_any_step_changes_nothing(void **state)
{
    unsigned failures = 0;

    (void)state;
    assert_int_equal(attach(1, "cgroup", "a", "x.test"), 0);
    disk_error = -ENOSPC;
    assert_int_equal(edit("allow", "a", "y.test"), ENOSPC);
    disk_error = 0;
    for (failing_write = 1; edit("allow", "a", "y.test"); failing_write = ++failures + 1)
        assert_policy("a", "x.test\n");
    assert_int_equal(failures, 3);
    assert_policy("a", "x.test\ny.test\n");
}

static void an_attach_that_fails_at_any_step_leaves_nothing(void **state)
{
    unsigned failures = 0;

    (void)state;
    for (failing_write = 1; attach(1, "cgroup", "a", "x.test"); failing_write = ++failures + 1)
        assert_int_equal(sandbox_count, 0);
    assert_int_equal(failures, 3);
}

static void each_failure_has_its_code(void **state)
{
    (void)state;
    assert_int_equal(attach(1, "cgroup", "a", "x.test"), 0);
    assert_int_equal(attach(1, "cgroup", "again", ""), EEXIST);
    assert_int_equal(attach(CGROUPS, "cgroup", "nested", ""), EEXIST);
    assert_int_equal(attach(2, "cgroup", "a", ""), EEXIST);
    assert_int_equal(attach(2, "cgroup", "../a", ""), EINVAL);
    assert_int_equal(attach(2, "cgroup", "b", "*.com"), EINVAL);
    assert_int_equal(attach(2, "pet", "b", ""), EPROTO);
    assert_int_equal(attach(CGROUPS + 1, "cgroup", "b", ""), ESTALE);
    assert_int_equal(edit("allow", "b", "y.test"), ENXIO);
    assert_int_equal(edit("revoke", "a", "y.test"), ENOENT);
    assert_int_equal(ask("{'op':'allow','name':'a','policy':['y.test']}"), EPROTO);
    assert_int_equal(ask("{'op':'dance'}"), EPROTO);
    assert_int_equal(ask("nonsense"), EPROTO);
    assert_int_equal(attach(2, "runtime", "a", ""), 0);
    assert_non_null(sandbox_by_name("a-2"));
}

static void a_request_cannot_set_what_the_daemon_decides(void **state)
{
    (void)state;
    settings_start(NULL, (char *[]){"defaults=!bad.test", NULL}, &(struct error){""});
    assert_int_equal(ask("{'op':'attach','cgroup_id':'1','kind':'run','name':'a','policy':'',"
                         "'bounds':'*','added':[{'entry':'*'}],'own_netns':true,'own_policy':'*'}"),
                     0);
    assert_policy("a", "!bad.test\n");
    assert_false(sandbox_by_name("a")->config.own_netns);
    assert_false(sandbox_by_name("a")->spec.is_updated);
}

static void a_denied_hosts_entry_is_granted_where_it_shuts_something(void **state)
{
    static const char request[] =
        "{'op':'attach','cgroup_id':'%d','kind':'run','name':'%s','policy':'%s','hosts':["
        "{'name':'a.ads.test','address':'10.0.0.1'},{'name':'b.ads.test','address':'10.0.0.1'},"
        "{'name':'c.ads.test','address':'10.0.0.2'},{'name':'other.test','address':'10.0.0.3'}]}";

    (void)state;
    assert_int_equal(ask(request, 1, "open", "* !*.ads.test"), 0);
    assert_int_equal(hosts_granted("open"), 2);
    assert_int_equal(ask(request, 2, "closed", "!*.ads.test"), 0);
    assert_int_equal(hosts_granted("closed"), 0);
}

/* Ends the container's sandbox, as its exit would, and starts it again. */
static void restart(const char *own_policy)
{
    ask("{'op':'detach','name':'c'}");
    assert_int_equal(ask("{'op':'attach','cgroup_id':'1','kind':'runtime','name':'c',"
                         "'container_id':'abc','policy':'%s'}",
                         own_policy),
                     0);
}

static void what_narrows_outlasts_a_restart_and_what_widens_does_not(void **state)
{
    static const char own[] = "*.a.test b.test:443 !x.a.test";
    static const char whole[] = "*.a.test\nb.test:443\n!x.a.test\n";
    static const char *const cases[][3] = {
        {"revoke", "b.test", "*.a.test\n!x.a.test\n"},
        {"revoke", "!x.a.test", whole},
        {"allow", "c.test !y.a.test", "*.a.test\nb.test:443\n!x.a.test\n!y.a.test\n"},
        {"update", "", "!x.a.test\n"},
        {"update", "y.a.test c.test !z.test", "!x.a.test\ny.a.test\n!z.test\n"},
        {"update", "b.test", "b.test:443\n!x.a.test\n"},
        {"update", "*", whole},
        {"update", "mode=audit", whole},
    };

    (void)state;
    restart(own);
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_int_equal(edit(cases[i][0], "c", cases[i][1]), 0);
        for (int times = 0; times < 2; times++) {
            restart(own);
            assert_policy("c", cases[i][2]);
        }
        assert_int_equal(ask("{'op':'reset','name':'c'}"), 0);
        assert_policy("c", whole);
        assert_null(fake_file(KEPT_FILE));
    }
}

static void a_lockdown_holds_when_its_own_policy_grows_or_the_disk_is_full(void **state)
{
    (void)state;
    restart("a.test");
    disk_error = -ENOSPC;
    assert_int_equal(edit("update", "c", ""), 0);
    assert_policy("c", "");
    assert_int_equal(edit("allow", "c", "a.test"), ENOSPC);
    disk_error = 0;
    assert_null(fake_file(KEPT_FILE));
    restart("*");
    assert_policy("c", "");
}

static void a_kept_entry_that_is_revoked_on_a_read_only_disk_stays_revoked(void **state)
{
    (void)state;
    restart("a.test");
    assert_int_equal(ask("{'op':'allow','name':'c','policy':'b.test','keep':true}"), 0);
    disk_error = -EROFS;
    assert_int_equal(edit("revoke", "c", "b.test"), 0);
    disk_error = 0;
    restart("a.test");
    assert_policy("c", "a.test\n");
}

static void only_what_narrows_passes_a_broken_configuration_or_a_full_disk(void **state)
{
    static const struct {
        const char *op, *entries, *more;
        bool narrows;
    } cases[] = {
        {"revoke", "b.test", "", true},
        {"allow", "!y.a.test", "", true},
        {"update", "b.test !x.a.test", ",'keep':true", true},
        {"update", "", "", true},
        {"revoke", "!x.a.test", "", false}, /* which only the timed entry would open */
        {"allow", "y.a.test", "", false},   /* for longer than that entry does */
        {"allow", "c.test", ",'seconds':60", false},
    };

    (void)state;
    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        settings_start(NULL, NULL, &(struct error){""});
        kept_forget("abc", &(struct error){""});
        restart("b.test d.test !x.a.test");
        assert_int_equal(ask("{'op':'allow','name':'c','policy':'*.a.test','seconds':600}"), 0);
        if (i % 2)
            disk_error = -ENOSPC;
        else
            settings_start(NULL, (char *[]){"ceiling=/missing", NULL}, &(struct error){""});
        assert_int_equal(ask("{'op':'%s','name':'c','policy':'%s'%s}", cases[i / 2].op,
                             cases[i / 2].entries, cases[i / 2].more),
                         cases[i / 2].narrows ? 0
                         : i % 2              ? ENOSPC
                                              : EINVAL);
        disk_error = 0;
    }
}

static bool reaches(const char *name)
{
    AUTO_POLICY struct policy policy = policy_in(ruleset_of("c"));

    return policy_judge_name(&policy, name, 0, 0).verdict.action != ACTION_REFUSE;
}

/* Seeded: whatever a sandbox writes into its file, `reload --all` opens nothing. */
static void a_reload_that_may_only_narrow_opens_nothing(void **state)
{
    static const char *const entries[] = {
        "bare-names=subtree", "bare-names=subtree", "a.test",     ".a.test", "*.a.test", "x.a.test",
        ".x.a.test",          "!x.a.test",          "!.x.a.test", "b.test",  "d.test",   "*",
        "mode=audit"};
    static const char *const names[] = {"a.test",   "x.a.test", "y.x.a.test", "b.test",
                                        "y.b.test", "y.d.test", "y.e.test"};
    static const char *const edits[] = {"allow", "revoke", "revoke"};

    (void)state;
    settings_start(NULL, (char *[]){"defaults=d.test !e.test", NULL}, &(struct error){""});
    compiles_twice = false;
    for (int round = 0; round < 1500; round++) {
        char policies[2][200];
        bool before[COUNT(names)];

        for (size_t i = 0; i < COUNT(policies); i++)
            snprintf(policies[i], sizeof(policies[i]), "%s %s %s", CHOOSE(entries), CHOOSE(entries),
                     CHOOSE(entries));
        kept_forget("abc", &(struct error){""});
        restart(policies[0]);
        for (int count = 0; count < 3; count++)
            edit(CHOOSE(edits), "c", CHOOSE(entries));
        for (size_t i = 0; i < COUNT(names); i++)
            before[i] = reaches(names[i]);
        assert_int_equal(edit("narrow", "c", policies[1]), 0);
        for (size_t i = 0; i < COUNT(names); i++)
            if (reaches(names[i]) && !before[i])
                fail_msg("'%s' after '%s' opens %s", policies[1], policies[0], names[i]);
        retire_rulesets();
    }
}

static void a_denial_keeps_its_reach_through_a_restart(void **state)
{
    (void)state;
    restart("bare-names=subtree a.test");
    assert_int_equal(edit("update", "c", "bare-names=subtree a.test b.test"), 0);
    assert_int_equal(edit("allow", "c", "!x.a.test"), 0);
    restart("bare-names=subtree a.test");
    assert_true(reaches("y.a.test") && !reaches("y.x.a.test") && !reaches("b.test"));
}

static void a_damaged_record_of_edits_denies_everything(void **state)
{
    static const char *const records[] = {"{", "{}", "{\"removed\":\"1.2\",\"added\":[]}",
                                          "{\"removed\":\"\",\"added\":[{}]}",
                                          "{\"removed\":\"\",\"added\":[],\"spent\":[{}]}"};

    (void)state;
    for (size_t i = 0; i < COUNT(records); i++) {
        file_replace(KEPT_FILE, records[i], strlen(records[i]), 0);
        restart("a.test");
        assert_policy("c", "");
        assert_holds(json_get_text(last_reply, "warning"), "damaged");
    }
}

static void short_names_bring_their_expansions_and_take_them_along(void **state)
{
    (void)state;
    assert_int_equal(
        ask("{'op':'attach','cgroup_id':'1','kind':'run','name':'a','search':"
            "'X.test. . a:1 *.b ,c.test y.internal','policy':'db:5432 !ads localhost a.test'}"),
        0);
    assert_policy("a",
                  "a.test\n!ads\n!ads.x.test\n!ads.y.internal\ndb:5432\ndb.x.test:5432+private\n"
                  "db.y.internal:5432\nlocalhost\n");
    assert_int_equal(edit("revoke", "a", "db !ads"), 0);
    assert_policy("a", "a.test\nlocalhost\n");
}

static void name_another_file(struct compiler_call *call)
{
    json_object *settled = json_get(call->result, "settled", json_type_object);

    json_set_text(json_push(json_set(settled, "sources", json_new_array()), json_new()), "file",
                  "/etc/shadow");
}

static void drop_an_output(struct compiler_call *call)
{
    close(call->outputs.fd[--call->outputs.count]);
}

static void cut_the_ruleset_short(struct compiler_call *call)
{
    assert_int_equal(ftruncate(call->outputs.fd[FILE_RULESET], sizeof(struct compiled) + 1), 0);
}

/* A prefix shorter than the tag would match for other sandboxes too. */
static void shorten_a_prefix(struct compiler_call *call)
{
    off_t at = sizeof(struct compiled) + sizeof(struct compiled_entry) + strlen("x.test") +
               offsetof(struct kernel_rule, prefixlen);

    assert_int_equal(pwrite(call->outputs.fd[FILE_RULESET], &(uint16_t){8}, 2, at), 2);
}

static void a_compiler_that_lies_changes_nothing(void **state)
{
    static void (*const lies[])(struct compiler_call *) = {name_another_file, drop_an_output,
                                                           cut_the_ruleset_short, shorten_a_prefix};

    (void)state;
    assert_int_equal(attach(1, "cgroup", "a", "x.test"), 0);
    for (size_t i = 0; i < COUNT(lies); i++) {
        tamper = lies[i];
        assert_int_equal(edit("allow", "a", "y.test"), EBADMSG);
        assert_int_equal(attach(2, "cgroup", "b", "z.test"), EBADMSG);
        assert_policy("a", "x.test\n");
        assert_int_equal(sandbox_count, 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DAEMON_TEST(the_same_policy_is_written_once),
        DAEMON_TEST(deadlines_and_hosts_keep_rulesets_apart),
        DAEMON_TEST(an_edit_that_fails_at_any_step_changes_nothing),
        DAEMON_TEST(an_attach_that_fails_at_any_step_leaves_nothing),
        DAEMON_TEST(what_narrows_outlasts_a_restart_and_what_widens_does_not),
        DAEMON_TEST(a_lockdown_holds_when_its_own_policy_grows_or_the_disk_is_full),
        DAEMON_TEST(a_reload_that_may_only_narrow_opens_nothing),
        DAEMON_TEST(a_denial_keeps_its_reach_through_a_restart),
        DAEMON_TEST(short_names_bring_their_expansions_and_take_them_along),
        DAEMON_TEST(a_damaged_record_of_edits_denies_everything),
        DAEMON_TEST(a_compiler_that_lies_changes_nothing),
        DAEMON_TEST(a_kept_entry_that_is_revoked_on_a_read_only_disk_stays_revoked),
        DAEMON_TEST(only_what_narrows_passes_a_broken_configuration_or_a_full_disk),
        DAEMON_TEST(each_failure_has_its_code),
        DAEMON_TEST(a_request_cannot_set_what_the_daemon_decides),
        DAEMON_TEST(a_denied_hosts_entry_is_granted_where_it_shuts_something),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
