/* An entry means what its author meant, or is refused with advice that means just that. */
#include "policies/ceiling.h"
#include "policies/idle.h"
#include "policies/paths.h"
#include "policies/requests.h"

#include "tests/unit/policies/drawing.h"

#define U "https://api.test"
#define ROUNDS 1000

static bool passes(const struct policy *policy, const char *line)
{
    AUTO_FREE char *method = must(strndup(line, strcspn(line, " ")));
    const char *path = strchr(line, '/'), *doubt;
    struct addr addr;

    assert_int_equal(addr_parse("192.0.2.1", &addr), 0);
    AUTO(host_rules_free)
    struct host_rules rules = host_rules_gather(policy, "api.test", &addr, 443);

    return request_judge(
               &rules, &(struct request){.method = method, .path = path, .path_len = strlen(path)},
               &doubt)
               .verdict.action == ACTION_PASS;
}

static void each_rule_allows_one_request_and_not_another(void **state)
{
    static const char *const cases[][3] = {
        {U "/**/git-upload-pack+post", "POST /git-upload-pack", "POST /r/git-receive-pack"},
        {U "/**/git-upload-pack+post", "POST /a/b/r.git/git-upload-pack", "POST /"},
        {U "/a/**/b/c", "GET /a/b/b/x/b/c/d", "GET /a/b/x/c"},
        {U "/a/**/b/**/c", "GET /a/b/c", "GET /x/a/b/c"},
        {"api.test !" U "/**/keys", "GET /a/b/keysx", "GET /a/b/KEYS/1"},
        {"api.test !" U "/**/keys", "GET /", "GET /a%2Fkeys"},
        {"api.test !" U "/%7Bid%7D/%3Ax", "GET /1/2", "GET /{id}/:x"},
        {U "/acme+put", "PUT /acme/x", "PUT /acme.git/x"},
        {U "/acme", "GET /acme.git/info/refs", "GET /acme.git"},
        {U "/acme", "POST /acme.git/git-receive-pack", "PUT /acme.git/git-receive-pack"},
        {U "/acme", "PUT /acme.git/info/lfs/objects/1", "PUT /acme.git/x/info/lfs/objects/1"},
        {U "/acme.git", "GET /acme/info/refs", "DELETE /acme/info/refs"},
        {U "/acme/tool", "GET /acme/tool.git/info/refs", "GET /acme.git/tool/info/refs"},
        {"api.test !" U "/acme", "GET /acmex", "PUT /acme.git/x"},
        {U "/+read 192.0.2.0/24:443", "GET /", "DELETE /"},
        {U "/+read https://192.0.2.1/b", "GET /b", "GET /a"},
        {U "/+read https://192.0.2.1/b", "GET /b", "PUT /b"},
        {"https://192.0.2.1/b api.test", "DELETE /b", "GET /a"},
        {"api.test !" U "/admin", "GET /repo/./p.deb", "GET /./admin"},
        {"api.test !" U "/admin", "GET /a%252Fb", "GET /admin%252Fb"},
        {"api.test !" U "/admin", "GET /100%", "GET /%u0061dmin"},
        {"api.test !" U "/admin", "GET /a/%20/c", "GET /%20/admin"},
        {"api.test !" U "/admin", "GET /files/%2Fetc%2Fmotd", "GET /%2Fadmin"},
        {"api.test !" U "/admin", "GET /a/../b", "GET /x/a%2Fb/../..%2Fadmin"},
        {"api.test !" U "/admin", "GET /a/..;/b", "GET /a/..;x/admin"},
        {"api.test !" U "/admin", "GET /a/%2e%2e/b", "GET /../b"},
        {"api.test !" U "/admin", "GET /a//admin", "GET //host/admin"},
        {"api.test !" U "/admin", "GET /a\\admin", "GET /a\\..\\admin"},
        {"api.test !" U "/admin", "GET /a%0Ab", "GET /ad%09min"},
        {"api.test !" U "/admin", "GET /a%C0%AFb", "GET /a/%C0%AE%C0%AE/admin"},
        {"api.test !" U "/admin", "GET /a/.../b", "GET /a/..%20/admin"},
        {"api.test !" U "/admin", "GET /a%00/b", "GET /admin%00/b"},
        {U "/a", "GET /a/b/../c", "GET /a/%252e%252e/b"},
        {U "/a/*.js", "GET /a/%2541.js", "GET /a/key%2523.js"},
        {U "/a", "GET /a/%u0041", "GET /a/%uff0e%uff0e/b"},
        {U "/a", "GET /a/5%a.txt", "GET /a/%2>%2>/b"},
        {U "/a", "GET /a/%20b", "GET /a/%20../b"},
        {U "/a", "GET /a/%E0%A4%95", "GET /a/%e0%80%ae%e0%80%ae/b"},
        {U "/a/*/c", "GET /a/fix%2312/c", "GET /a/..%23/c"},
        {"api.test !" U "/admin", "GET /a%3Fadmin", "GET /admin%3fx"},
        {"api.test !" U "/wiki/C%23", "GET /wiki/C", "GET /wiki/C%23."},
        {U "/docs/*.pdf", "GET /docs/C%23-guide.pdf", "GET /docs/key;.pdf"},
        {U "/@acme", "GET /@acme%2fpkg", "GET /@acme2%2fpkg"},
        {U "/acme", "GET /acme/@a%2fb", "GET /acme%2fpkg"},
        {"api.test !" U "/*key", "GET /@a%2Fb", "GET /@a%2Fkey"},
        {U "/a+post *+read", "GET /b", "POST /b"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_POLICY struct policy policy = {0};

        assert_null(read_typed(cases[i][0], &policy));
        if (!passes(&policy, cases[i][1]) || passes(&policy, cases[i][2]))
            fail_msg("%s: %s, %s", cases[i][0], cases[i][1], cases[i][2]);
    }
}

static void one_path_covers_another_only_if_it_matches_all_of_it(void **state)
{
    static const char *const covering[][2] = {
        {"/**/b", "/a/*/b"}, {"/**/b", "/a/**/b"}, {"/a", "/a/**/b"}, {"/a*", "/a.git"}};
    static const char *const others[][2] = {
        {"/*/b", "/**/b"}, {"/a/**/b", "/**/b"}, {"/a", "/a.git"}, {"/*t", "/a.git"}};

    (void)state;
    for (size_t i = 0; i < COUNT(covering); i++)
        assert_true(path_covers(covering[i][0], covering[i][1]));
    for (size_t i = 0; i < COUNT(others); i++)
        assert_false(path_covers(others[i][0], others[i][1]));
}

static void another_notation_is_an_error_that_names_the_star(void **state)
{
    static const char *const notations[] = {
        "{owner}", "{{owner}}", ":id",   "v-:id", "<id>",  "$ID",    "${ID}",
        ".*",      "a.+",       "v[12]", "(a|b)", "\\d+",  "^a",     "[^/]+",
        "%s",      "%ID%",      "v1?",   "a+b",   "#{id}", "@:user", "v_:id"};

    (void)state;
    for (size_t i = 0; i < COUNT(notations); i++) {
        AUTO_FREE char *text = xasprintf("api.test:443 !" U "/repos/%s/keys", notations[i]);
        AUTO_POLICY struct policy policy = {0};
        AUTO_FREE char *errors = read_typed(text, &policy);

        assert_holds(errors, "/keys': ");
        assert_holds(strstr(errors, "/keys': "), " * ");
    }
}

static void what_an_earlier_release_took_is_refused_when_typed_and_still_loads(void **state)
{
    static const char *const cases[][2] = {
        {"*.co.uk", "directly over 'co.uk'"},
        {".com.au:443", "directly over 'com.au'"},
        {"my*.co.uk", "directly over 'co.uk'"},
        {"*.sch.uk", "directly over 'sch.uk'"},
        {"*.公司.cn", "directly over 'xn--55qx5d.cn'"},
        {"!" U "/:id/.*", "':'"},
        {U "/a+read api.test", "'" U "/a+read' restricts nothing, since 'api.test' allows"},
        {U "/a+private *.test:443", "'*.test:443'"},
        {U "/a *", "'*'"},
        {U "/a/b+read " U "/a", "since '" U "/a' allows"},
        {"https://github.com/acme @github", "'github.com:443/tcp'"},
        {"http://192.0.2.1/a 192.0.2.0/24", "'192.0.2.0/24'"},
        {"bare-names=subtree a.test https://b.a.test/a", "'a.test'"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_POLICY struct policy typed = {0};
        AUTO_POLICY struct policy stored = policy_of(cases[i][0]);
        AUTO_FREE char *errors = read_typed(cases[i][0], &typed);
        AUTO_FREE char *normal = policy_format(&stored);
        AUTO_POLICY struct policy again = policy_of(normal);

        assert_holds(errors, cases[i][1]);
        assert_int_equal(policy_compare(&stored, &again), 0);
        assert_int_equal(idle_check(&stored, &again, &(struct error){""}), 0);
    }
}

static void a_request_rule_that_does_something_is_not_idle(void **state)
{
    static const char *const cases[] = {
        U "/a api.test:22",      U "/a api.test:443/udp", "https://*.test/+read api.test",
        U "/a " U "/+read",      U "/a+read " U "/+read", U "/a mode=audit",
        U "/a+get " U "/a+post", U "/a !api.test+inspect"};

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_POLICY struct policy policy = {0};

        assert_string_equal(read_typed(cases[i], &policy) ?: "", "");
    }
}

static void comparing_entries_has_a_limit(void **state)
{
    AUTO_POLICY struct policy policy = {0};
    AUTO_FREE char *text = NULL;

    (void)state;
    for (int i = 0; i < 100; i++) {
        AUTO_FREE char *pair = xasprintf(U "/a%0490d+get " U "/b*%0490d\n", i, i);

        text_append(&text, pair);
    }
    AUTO_FREE char *errors = read_typed(text, &policy);

    assert_holds(errors, "steps; merge some");
}

static void a_bare_public_suffix_stays_exact(void **state)
{
    AUTO_POLICY struct policy policy = policy_of("bare-names=subtree co.uk github.io");

    (void)state;
    assert_false(policy_match_name(&policy, "a.co.uk", 0, 0).found & FOUND_ALLOW);
    assert_true(policy_match_name(&policy, "a.github.io", 0, 0).found & FOUND_ALLOW);
}

/* The policy that the word after `lead` in the errors of `text` is. */
static struct policy advice_for(const char *text, const char *lead)
{
    AUTO_POLICY struct policy refused = {0};
    AUTO_FREE char *errors = read_typed(text, &refused);
    struct policy advised = {0};

    assert_holds(errors, lead);
    char *entry = strstr(errors, lead) + strlen(lead);

    entry[strcspn(entry, " \n")] = '\0';
    assert_null(read_typed(entry, &advised));
    return advised;
}

static void assert_advice(const char *text, const char *lead, const char *meant_text)
{
    AUTO_POLICY struct policy advised = advice_for(text, lead);
    AUTO_POLICY struct policy meant = policy_of(meant_text);

    if (policy_compare(&advised, &meant) != 0)
        fail_msg("the advice for '%s' is not '%s'", text, meant_text);
}

static void advice_is_neither_wider_nor_narrower_than_what_was_typed(void **state)
{
    static const char *const words[][2] = {{"GET", "+get"},
                                           {"delete", "+delete"},
                                           {"PUT, PATCH", "+put+patch"},
                                           {"GET/HEAD", "+get+head"}};

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        bool denies = choose(2);
        const char *sign = denies ? "!" : "", *const *word = CHOOSE(words);
        const char *tail = denies ? "" : choose(2) ? "+private" : CHOOSE(limits);
        AUTO_FREE char *url =
            xasprintf("https://%s%s%s", CHOOSE(request_hosts), CHOOSE(rule_paths), tail);
        AUTO_FREE char *typed = xasprintf("%s%s %s", sign, word[0], url);
        AUTO_FREE char *meant = xasprintf("%s%s%s", sign, url, word[1]);

        assert_advice(typed, "; write ", meant);

        AUTO_FREE char *rest =
            xasprintf("%s%s", CHOOSE(ports), choose(2) ? CHOOSE(limits) : rule_methods[choose(4)]);
        AUTO_FREE char *unclear = xasprintf("%s192.0.2.7/24%s", sign, rest);
        AUTO_FREE char *network = xasprintf("%s192.0.2.0/24%s", sign, rest);
        AUTO_FREE char *host = xasprintf("%s192.0.2.7%s", sign, rest);

        assert_advice(unclear, "; write ", network);
        assert_advice(unclear, "network, or ", host);
    }
}

/* Any entry that such an error held would allow more than was typed. */
static void what_cannot_be_enforced_gets_no_entry_as_advice(void **state)
{
    static const char *const cases[] = {"ssh://git@api.test/acme",
                                        U "/a?b=c",
                                        "api.test/v1",
                                        "https://me@api.test/",
                                        "a.*.api.test",
                                        U "/a**",
                                        "@github:22",
                                        U "/a/../b+post",
                                        "api.test:7/udp+get"};

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_POLICY struct policy policy = {0};
        AUTO_FREE char *errors = read_typed(cases[i], &policy);

        assert_holds(errors, "': ");
        const char *cause = strstr(errors, "': ");

        if (strstr(cause, "api.test") || strstr(cause, "remove") || strstr(cause, "*.example"))
            fail_msg("%s", errors);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_rule_allows_one_request_and_not_another),
        cmocka_unit_test(one_path_covers_another_only_if_it_matches_all_of_it),
        cmocka_unit_test(another_notation_is_an_error_that_names_the_star),
        cmocka_unit_test(what_an_earlier_release_took_is_refused_when_typed_and_still_loads),
        cmocka_unit_test(a_request_rule_that_does_something_is_not_idle),
        cmocka_unit_test(comparing_entries_has_a_limit),
        cmocka_unit_test(a_bare_public_suffix_stays_exact),
        cmocka_unit_test(advice_is_neither_wider_nor_narrower_than_what_was_typed),
        cmocka_unit_test(what_cannot_be_enforced_gets_no_entry_as_advice),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
