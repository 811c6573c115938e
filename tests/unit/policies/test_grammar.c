#include "tests/unit/policies/reading.h"

#define LABEL_63 "abcdefghijklmnopqrstuvwxyz0123456789abcdefghijklmnopqrstuvwxyz0"
#define NAME_253                                                                                   \
    LABEL_63 "." LABEL_63 "." LABEL_63                                                             \
             ".abcdefghijklmnopqrstuvwxyz0123456789abcdefghijklmnopqrstuvwxy"

static const char *const accepted[][2] = {
    {"API.Example.COM.", "api.example.com"},
    {"_srv._tcp.a_b.example", "_srv._tcp.a_b.example"},
    {"db", "db"},
    {"1password.com", "1password.com"},
    {"10.0.0.1.example.com", "10.0.0.1.example.com"},
    {NAME_253, NAME_253},
    {"B\u00dccher.example", "xn--bcher-kva.example"},
    {"*.b\u00fccher.example:443", "*.xn--bcher-kva.example:443"},
    {"stra\u00dfe.example", "xn--strae-oqa.example"},
    {"_a.b\u00fccher.example", "_a.xn--bcher-kva.example"},
    {"**.example.com", "*.example.com"},
    {".example.com.", ".example.com"},
    {"*-eu.example.com", "*-eu.example.com"},
    {"a*b*.example.com", "a*b*.example.com"},
    {"*.internal", "*.internal"},
    {".test", ".test"},
    {"*.home.arpa", "*.home.arpa"},
    {"192.0.2.7/32", "192.0.2.7"},
    {"192.0.2.0/24:443/TCP", "192.0.2.0/24:443/tcp"},
    {"0.0.0.0/0", "0.0.0.0/0"},
    {"::/0", "::/0"},
    {"::ffff:192.0.2.0/120", "192.0.2.0/24"},
    {"2001:DB8:0::1", "2001:db8::1"},
    {"[2001:db8::1]", "2001:db8::1"},
    {"[2001:db8::1]:443", "[2001:db8::1]:443"},
    {"[2001:db8::]/32:443", "[2001:db8::/32]:443"},
    {"2001:db8::/32:443/udp", "[2001:db8::/32]:443/udp"},
    {"example.com:8000-8100", "example.com:8000-8100"},
    {"example.com:1-65535", "example.com:1-65535"},
    {"example.com:80-80", "example.com:80"},
    {"example.com:*", "example.com"},
    {"example.com:*/udp", "example.com:*/udp"},
    {"example.com/", "example.com"},
    {"HTTPS://example.com/", "example.com:443/tcp"},
    {"http://example.com", "example.com:80/tcp"},
    {"ssh://git@example.com", "example.com:22/tcp"},
    {"https://example.com:8443/+private", "example.com:8443/tcp+private"},
    {"https://*.example.com:*", "*.example.com:*/tcp"},
    {"https://[2001:db8::1]/", "[2001:db8::1]:443/tcp"},
    {"postgres://db:5432", "db:5432/tcp"},
    {"example.com:443+unchecked+private", "example.com:443+private+unchecked"},
    {"192.0.2.7+private", "192.0.2.7"},
    {"!*.example.com:25", "!*.example.com:25"},
    {"*", "*"},
    {"*:443", "*:443"},
    {"!*:25", "!*:25"},
    {"HTTPS://Example.com/Acme/*/+POST+get", "https://example.com/Acme/*+get+post"},
    {"http://example.com:8080/%7ea%2fb+read", "https://example.com:8080/~a%2Fb+read"},
    {"!example.com+delete", "!example.com+delete"},
    {"https://example.com/**/a/**/**/+post", "https://example.com/**/a+post"},
    {"https://example.com/%7bid%7D/%3Aid/a%2E*", "https://example.com/%7Bid%7D/%3Aid/a%2E*"},
    {"https://example.com/m/*:predict/*.js", "https://example.com/m/*:predict/*.js"},
    {"!https://example.com/", "!example.com:443"},
    {"!@openai", "!api.openai.com:443"},
    {"!example.com:443/tcp", "!example.com:443/tcp"},
    {"!*.co.uk", "!*.co.uk"},
    {"*.example.co.uk", "*.example.co.uk"},
    {"*.github.io", "*.github.io"},
    {"proxy.example.com:3128+proxy", "proxy.example.com:3128/tcp+proxy"},
    {"broker=on", "broker=on"},
    {"Mode=Audit", "mode=audit"},
    {"bare-names=subtree", "bare-names=subtree"},
};

static const char *const refused[][2] = {
    {"https://example.com/a/../b", "dot segment"},
    {"!https://example.com/a+read", "name the methods"},
    {"https://example.com/a**", "whole segments"},
    {"https://example.com/**.js", "whole segments"},
    {"!example.com+get+inspect", "an entry for each"},
    {"https://example.com/?a=b", "query cannot be enforced"},
    {"example.com/v1", "path needs a URL"},
    {"example.com:443/v1", "for a path, start with"},
    {"https://good.example@evil.example", "user name"},
    {"gopher://example.com", "write HOST:PORT"},
    {"^api.example.com$", "regular expression"},
    {".*.example.com", "regular expression"},
    {"api[0-9].example.com", "regular expression"},
    {"(a|b).example.com", "regular expression"},
    {"/example/", "regular expression"},
    {"*.com", "directly over 'com'"},
    {".com", "directly over 'com'"},
    {"*example.com", "directly over 'com'"},
    {"*.", "needs a domain"},
    {".", "needs a domain"},
    {"**", "needs a domain"},
    {"db*", "needs a domain"},
    {"*/", "path"},
    {"*.*", "first label"},
    {"api.*.example.com", "first label"},
    {"\uff0a.example.com", "first label"},
    {"a**.example.com", "not a pattern"},
    {"192.0.2.7/24", "write 192.0.2.0/24"},
    {"2001:db8::1/32", "write 2001:db8::/32"},
    {"192.0.2.0/33", "/0 to /32"},
    {"192.0.2.0/255.255.255.0", "prefix length"},
    {"2001:db8::1:443/tcp", "[2001:db8::1]:443/tcp"},
    {"10.1", "resembles an address"},
    {"010.0.0.1", "resembles an address"},
    {"300.1.1.1", "resembles an address"},
    {"0x7f000001", "resembles an address"},
    {"10.0.0.*", "resembles an address"},
    {"10.0.0.1-9", "resembles an address"},
    {"10.0/16", "resembles an address"},
    {"\uff11\uff10.0.0.1", "resembles an address"},
    {"443", "each port with its host"},
    {"fe80::1%eth0", "not an IPv6 address"},
    {"[2001:db8::1]443", "not an IPv6 address"},
    {"example.com:0", "not a port"},
    {"example.com:65536", "not a port"},
    {"example.com:", "not a port"},
    {"example.com:https", "not a port"},
    {"example.com:90-80", "write :80-90"},
    {"example.com/tcp", "needs a port"},
    {":443", "host is missing"},
    {"!", "host is missing"},
    {"!*", "cancel every other entry"},
    {"!example.com+private", "no flags"},
    {"example.com+privat", "not a flag"},
    {"example.com+private:443", "not a flag"},
    {"a.example;b.example", "semicolon"},
    {"-example.com", "dash"},
    {"a..example.com", "not a host name"},
    {LABEL_63 "x.example", "not a host name"},
    {NAME_253 "z", "not a host name"},
    {"caf\xe9.example", "save it as UTF-8"},
    {"mode=enforce", "not a setting"},
    {"@nothing", "unknown include"},
    {"@../passwd", "not the name of an include"},
    {"@github:443", "not the name of an include"},
};

static void entries_have_a_normal_form_that_reads_back(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(accepted); i++) {
        AUTO_FREE char *expected = xasprintf("%s\n", accepted[i][1]);
        AUTO_POLICY struct policy typed = {0};
        AUTO_POLICY struct policy typed_again = {0};
        AUTO_POLICY struct policy normal = policy_of(expected);

        assert_null(read_typed(accepted[i][0], &typed));
        assert_null(read_typed(expected, &typed_again));
        assert_policy(&typed, expected);
        assert_policy(&typed_again, expected);
        assert_policy(&normal, expected);
    }
}

static void mistakes_get_a_cause_and_a_fix(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(refused); i++) {
        AUTO_POLICY struct policy policy = {0};
        struct error error;

        if (policy_load(&policy, refused[i][0], &error) == 0)
            fail_msg("'%s' was accepted", refused[i][0]);
        assert_holds(error.text, refused[i][1]);
        assert_holds(error.text, "; ");
        assert_int_equal(policy.count, 0);
    }
}

static void files_read_alike_however_they_were_saved(void **state)
{
    static const char *const forms[] = {
        "a.example\r\nb.example\r\n",
        "# old Mac\ra.example\rb.example\r",
        "\ufeffa.example\n\ufeffb.example",
        "b.example,a.example, ,A.example.",
        "\ta.example\u00a0b.example\u3000",
        "a.example\240b.example",
        "\"a.example\", 'b.example'",
        "\"a.example b.example\"",
        "\u201ca.example\u201d `b.example`\u200b",
        "a.exa\u200bmple b.example",
        "  - a.example\n  - \"b.example\"\n  -\n",
        "a.example# \xff\xfe\xc3\nb.example # one\r evil.example\n",
    };

    (void)state;
    for (size_t i = 0; i < COUNT(forms); i++) {
        AUTO_POLICY struct policy policy = policy_of(forms[i]);

        assert_policy(&policy, "a.example\nb.example\n");
    }
}

static void utf16_is_read_in_both_byte_orders(void **state)
{
    static const uint16_t units[] = {0xfeff, '#',  0,    0xd800, '\r', '\n', '#', 0xd83d,
                                     0xde00, '\n', 0xfc, '.',    'l',  'a',  'n'};

    (void)state;
    for (size_t high = 0; high < 2; high++) {
        struct policy_reader reader = {.max_entries = 1, .max_bytes = sizeof(units)};
        AUTO_POLICY struct policy policy = {0};
        char bytes[sizeof(units)];

        for (size_t i = 0; i < COUNT(units); i++) {
            bytes[2 * i + high] = (char)(units[i] >> 8);
            bytes[2 * i + !high] = (char)units[i];
        }
        assert_int_equal(policy_read_text(&reader, &policy, "f", bytes, sizeof(bytes)), 0);
        assert_policy(&policy, "xn--tda.lan\n");
    }
}

static void every_error_is_reported_with_its_place_and_escaped(void **state)
{
    static const char text[] = "ok.example\n10.1\n\n\x1b[2J a\0b\n";
    AUTO(policy_reader_free) struct policy_reader reader = {.max_entries = 9, .max_bytes = 99};
    AUTO_POLICY struct policy policy = {0};

    (void)state;
    assert_int_equal(policy_read_text(&reader, &policy, "f\n", text, sizeof(text) - 1), -EINVAL);
    assert_int_equal(policy_read_text(&reader, &policy, "g", "*.com", 5), -EINVAL);
    assert_int_equal(reader.error_count, 4);
    assert_holds(reader.errors, "f\\x0a:2: '10.1': ");
    assert_holds(reader.errors, ":4: '\\x1b[2J': ");
    assert_holds(reader.errors, ":4: 'a\\x00b': it holds a NUL");
    assert_holds(reader.errors, "\ng:1: '*.com': ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_have_a_normal_form_that_reads_back),
        cmocka_unit_test(mistakes_get_a_cause_and_a_fix),
        cmocka_unit_test(files_read_alike_however_they_were_saved),
        cmocka_unit_test(utf16_is_read_in_both_byte_orders),
        cmocka_unit_test(every_error_is_reported_with_its_place_and_escaped),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
