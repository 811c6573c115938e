/* Text that was meant as something else than a list of hosts to allow. */
#include "tests/unit/policies/reading.h"

struct reading {
    struct policy_reader reader;
    struct policy policy;
};

static void reading_free(struct reading *reading)
{
    policy_reader_free(&reading->reader);
    policy_free(&reading->policy);
}

static struct reading read_text(const char *text)
{
    struct reading reading = {.reader = {.max_entries = 1000, .max_bytes = 10000}};

    policy_read_text(&reading.reader, &reading.policy, "list", text, strlen(text));
    policy_seal(&reading.policy);
    return reading;
}

static void another_format_gets_one_error_that_names_it(void **state)
{
    static const char *const cases[][3] = {
        {"# ads\n0.0.0.0 off.test\n0.0.0.0 ads.test\n", "list:2: '0.0.0.0 off.test'", "hosts file"},
        {"127.0.0.1 localhost\n127.0.0.1\toff.test\n", "hosts file", "!HOST"},
        {":: off.test", "hosts file", "!HOST"},
        {"||off.test^\n", "Adblock", "!HOST"},
        {"allow api.test\ndeny off.test\n", "list:2: 'deny off.test'", "!HOST"},
        {"BLOCK off.test", "denial in words", "!HOST"},
        {"*.lab.test except off.lab.test", "denial in words", "!HOST"},
        {"api.test\nBlocked\noff.test\n", "denial in words", "!HOST"},
        {"acl bad dstdomain .off.test\nhttp_access deny bad\n", "Squid", "!HOST"},
        {"* api.test\n* www.test\n", "list:1: '* api.test'", "Markdown bullet"},
        {"* !off.test\n* !ads.test\n", "list:2", "Markdown bullet"},
        {"DOMAIN-SUFFIX,off.test,REJECT\n", "Clash", "!HOST"},
        {"DOMAIN,off.test,REJECT\n", "Clash", "!HOST"},
        {"api.test, .lab.test except for off.lab.test", "denial in words", "!HOST"},
        {"*\r# ads\r!off.test\r\n", "line ends are mixed", "list:1"},
        {"1. api.test\n", "Markdown list", "one to a line"},
        {"{\"allow\": [\"api.test\"]}", "JSON", "'{\"allow\": [\"api.test\"]}'"},
        {"[\n  \"api.test\"\n]\n", "JSON", "list:1"},
        {"allow:\n  - api.test\ndeny:\n  - off.test\n", "YAML key", "'allow:'"},
        {"[network]\nallow = [\"api.test\"]\n", "TOML", "'[network]'"},
        {"allow = [\"api.test\"]\n", "TOML", "list:1"},
        {"server=/api.test/192.0.2.53\naddress=/off.test/\n", "dnsmasq", "list:1"},
        {"AGENT_ALLOWED_EGRESS=api.test", "shell's variable", "value alone"},
        {"api.test \\\n  www.test\n", "'api.test \\'", "backslash"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO(reading_free) struct reading reading = read_text(cases[i][0]);

        assert_holds(reading.reader.errors, cases[i][1]);
        assert_holds(reading.reader.errors, cases[i][2]);
        assert_int_equal(reading.reader.error_count, 1);
    }
}

static void a_word_that_would_be_allowed_by_mistake_is_an_error(void **state)
{
    static const char *const cases[][2] = {
        {"Allowed hosts\napi.test\n", "list:1: 'Allowed hosts'"},
        {"My agent\napi.test\n", "list:1: 'My agent'"},
        {"domain\napi.test\n", "list:1: 'domain'"},
        {"www.test\napi.test https\n", "list:2: 'api.test https'"},
        {"api.test tcp\n", "narrow nothing"},
        {"api.test\n## Blocked hosts\noff.test\n", "list:3: 'off.test'"},
        {"# Blocked\n# by us\n!a.test\noff.test\n", "list:4: 'off.test'"},
        {"# Blocked\n\n# ads\noff.test\n", "'# Allowed'"},
        {"off.test,block", "deny nothing"},
        {"Do not allow off.test", "list:1"},
        {"127.0.0.1 off.test\n", "hosts file"},
        {"127.0.1.1\toff.test # ads\n", "hosts file"},
        {"::1 off off.test\n", "hosts file"},
        {"api.test for the model\n", "list:1"},
        {"api.test, egress", "NAME:*"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO(reading_free) struct reading reading = read_text(cases[i][0]);

        assert_holds(reading.reader.errors, cases[i][1]);
        assert_int_equal(reading.reader.error_count, 1);
    }
}

static void what_is_read_as_meant_gets_a_warning_that_names_its_line(void **state)
{
    static const char *const cases[][3] = {
        {"api.test\n```text\nwww.test\n```\n", "list:2: '```text'", "api.test\nwww.test\n"},
        {"www.test\napi.test:443 tcp\n", "list:2: 'api.test:443 tcp'",
         "api.test:443/tcp\nwww.test\n"},
        {"[::1]:7\tUDP db", "list:1", "[::1]:7/udp\ndb\n"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO(reading_free) struct reading reading = read_text(cases[i][0]);

        assert_null(reading.reader.errors);
        assert_holds(reading.reader.warnings, cases[i][1]);
        assert_policy(&reading.policy, cases[i][2]);
    }
}

static void a_method_as_a_word_is_an_error_that_gives_the_entry(void **state)
{
    static const char *const cases[][2] = {
        {"https://a.test/+read\n!DELETE https://a.test/v1", "write !https://a.test/v1+delete\n"},
        {"!DELETE https://a.test/v1", "list:1: '!DELETE https://a.test/v1'"},
        {"GET https://a.test/v1", "write https://a.test/v1+get\n"},
        {"get https://a.test/v1", "write https://a.test/v1+get\n"},
        {"b.test, GET https://a.test/v1, c.test", "write https://a.test/v1+get\n"},
        {"- \"PUT !https://a.test:8443/v1\"", "write !https://a.test:8443/v1+put\n"},
        {"GET, HEAD http://a.test/v1", "write http://a.test/v1+get+head\n"},
        {"GET|POST https://a.test/v1", "write https://a.test/v1+get+post\n"},
        {"GET,https://a.test/v1", "write https://a.test/v1+get\n"},
        {"https://a.test/v1 GET POST, https://b.test", "write https://a.test/v1+get+post\n"},
        {"GET https://a.test/1 https://a.test/2", "write https://a.test/2+get\n"},
        {"!delete a.test", "write !a.test+delete\n"},
        {"a.test DELETE", "write a.test:443/tcp+delete\n"},
        {"GET https://a.test/v1+post", "as in URL+get"},
        {"GET https://a.test/{id}", "as in URL+get"},
        {"!TRACE https://a.test/", "as in URL+get"},
        {"!DELETE\nhttps://a.test/v1", "as in URL+get"},
        {"https://a.test/+read\n!PROPFIND https://a.test/v1", "list:2: '!PROPFIND'"},
        {"!MKACTIVITY https://a.test/v1", "as in URL+get"},
        {"https://a.test/v1 !PURGE", "as in URL+get"},
        {"b.test, QUERY https://a.test/v1", "as in URL+get"},
        {"LIST,https://a.test/v1", "as in URL+get"},
        {"!write https://a.test/v1", "as in URL+get"},
        {"read https://a.test/v1", "URL+read"},
        {"https://a.test/v1 read-only", "URL+read"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO(reading_free) struct reading reading = read_text(cases[i][0]);

        assert_holds(reading.reader.errors, cases[i][1]);
    }
}

static void what_meant_what_it_said_reads_in_silence(void **state)
{
    static const char *const cases[][2] = {
        {"db cache", "cache\ndb\n"},
        {"db cache\napi.test\n", "api.test\ncache\ndb\n"},
        {"---\n- api.test\n- 'db'\n...\n", "api.test\ndb\n"},
        {"```\napi.test\n```\n", "api.test\n"},
        {"* !off.test", "*\n!off.test\n"},
        {"* !a.test:22 b.test:22", "*\n!a.test:22\nb.test:22\n"},
        {"*, api.test", "*\napi.test\n"},
        {"* mode=audit", "mode=audit\n*\n"},
        {"127.0.0.1 db", "127.0.0.1\ndb\n"},
        {"0.0.0.0/0 api.test", "0.0.0.0/0\napi.test\n"},
        {"block, api.test", "api.test\nblock\n"},
        {"deny.example.test # deny nothing", "deny.example.test\n"},
        {"[2001:db8::1]:443", "[2001:db8::1]:443\n"},
        {"# Blocked\n!off.test\n\napi.test\n", "api.test\n!off.test\n"},
        {"# Blocked hosts\n# (none yet)\n\n## Allowed hosts:\napi.test\n", "api.test\n"},
        {"# Block storage\n# Allowed\napi.test\n", "api.test\n"},
        {"* 169.254.169.254:80/tcp", "*\n169.254.169.254:80/tcp\n"},
        {"127.0.0.1, a.test", "127.0.0.1\na.test\n"},
        {"post, https://a.test", "a.test:443/tcp\npost\n"},
        {"search https://a.test !db https://b.test",
         "a.test:443/tcp\nb.test:443/tcp\n!db\nsearch\n"},
        {"DB, https://a.test, !search", "a.test:443/tcp\ndb\n!search\n"},
        {"read:* https://a.test", "a.test:443/tcp\nread\n"},
        {"connect a.test head:80", "a.test\nconnect\nhead:80\n"},
        {"Redis:* a.test egress:*", "a.test\negress\nredis\n"},
        {"a.test:80, tcp", "a.test:80\ntcp\n"},
        {"* !.example", "*\n!.example\n"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO(reading_free) struct reading reading = read_text(cases[i][0]);

        assert_string_equal(reading.reader.errors ?: reading.reader.warnings ?: "", "");
        assert_policy(&reading.policy, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_format_gets_one_error_that_names_it),
        cmocka_unit_test(a_word_that_would_be_allowed_by_mistake_is_an_error),
        cmocka_unit_test(what_is_read_as_meant_gets_a_warning_that_names_its_line),
        cmocka_unit_test(a_method_as_a_word_is_an_error_that_gives_the_entry),
        cmocka_unit_test(what_meant_what_it_said_reads_in_silence),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
