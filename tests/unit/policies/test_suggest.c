#include "policies/suggest.h"
#include "tests/unit/policies/reading.h"

#define POLICY "api.test:443/tcp !no.test !*:25"
#define TCP PROTOCOL_TCP
#define UDP PROTOCOL_UDP

static const struct refusal {
    enum reason reason;
    const char *name, *address;
    uint8_t protocol;
    uint16_t port;
    const char *entry; /* "" for none */
} refusals[] = {
    {REASON_NAME_NOT_LISTED, "www.test", "", 0, 0, "www.test"},
    {REASON_NAME_NOT_LISTED, "www.test", "10.0.0.1", TCP, 80, "www.test:80/tcp+private"},
    {REASON_NAME_NOT_LISTED, "www.test", "127.0.0.1", TCP, 80, "127.0.0.1:80/tcp"},
    {REASON_NAME_NOT_LISTED, "www.test", "192.0.2.1", UDP, 443, "www.test:443/udp+unchecked"},
    {REASON_NOT_LISTED, "", "2001:db8::1", UDP, 123, "[2001:db8::1]:123/udp"},
    {REASON_NOT_LISTED, "", "192.0.2.1", PROTOCOL_PING, 0, "192.0.2.1"},
    {REASON_NOT_LISTED, "", "192.0.2.1", TCP, 0, ""},
    {REASON_NOT_LISTED, "", "192.0.2.1", TCP, 25, ""},
    {REASON_PORT_NOT_LISTED, "api.test", "192.0.2.1", TCP, 22, "api.test:22/tcp"},
    {REASON_PRIVATE_ADDRESS, "api.test", "10.0.0.1", 0, 0, "api.test:443/tcp+private"},
    {REASON_SPECIAL_ADDRESS, "api.test", "127.0.0.2", 0, 0, "127.0.0.2:443/tcp"},
    {REASON_SPECIAL_ADDRESS, "api.test", "169.254.169.254", 0, 0, ""},
    {REASON_METADATA, "", "169.254.169.254", TCP, 80, ""},
    {REASON_QUIC, "api.test", "192.0.2.1", UDP, 443, "api.test:443/udp+unchecked"},
    {REASON_SERVER_NAME, "www.test", "192.0.2.1", TCP, 443, "www.test:443/tcp"},
    {REASON_SERVER_NAME, "no.test", "192.0.2.1", TCP, 443, ""},
    {REASON_SERVER_NAME, "192.0.2.1", "192.0.2.1", TCP, 443, "192.0.2.1:443/tcp"},
    {REASON_BAD_OPENING, "api.test", "192.0.2.1", TCP, 443, "api.test:443/tcp+unchecked"},
    {REASON_BAD_OPENING, "", "192.0.2.1", TCP, 443, "192.0.2.1:443/tcp"},
    {REASON_DENIED, "no.test", "", 0, 0, ""},
    {REASON_GRANT_EXPIRED, "api.test", "192.0.2.1", TCP, 443, ""},
    {REASON_SOCKET_TYPE, "", "", 0, 0, ""},
};

static struct log_event event_of(const struct refusal *refusal)
{
    struct log_event event = {
        .reason = refusal->reason,
        .protocol = refusal->protocol,
        .port = refusal->port,
        .is_lookup = refusal->protocol == 0,
    };

    text_copy(event.name, sizeof(event.name), refusal->name);
    event.has_addr = addr_parse(refusal->address, &event.addr) == 0;
    event.guard = event.has_addr ? addr_guard(&event.addr) : GUARD_NONE;
    return event;
}

static void each_refusal_gets_the_entry_that_ends_it(void **state)
{
    AUTO_POLICY struct policy policy = policy_of(POLICY);
    char text[RULE_TEXT_SIZE];

    (void)state;
    for (size_t i = 0; i < COUNT(refusals); i++) {
        struct log_event event = event_of(&refusals[i]);
        struct entry entry;
        bool found = suggest_for_refusal(&policy, &event, &entry);

        assert_string_equal(found ? rule_format(&entry.rule, text) : "", refusals[i].entry);
    }
}

static void a_sandboxs_text_never_becomes_more_than_one_name(void **state)
{
    static const char *const names[] = {
        "*",       "*.evil.test", ".evil.test", "a.test,*",       "a.test *",   "a.test\n*",
        "!a.test", "@github",     "mode=audit", "a.test+private", "$(id).test", "a;b",
        "--for",   "10.0.0.1",    "a.test:22",  "a.test#",        "0.0.0.0/0",  "\x1b[2J.api.test",
    };
    AUTO_POLICY struct policy policy = policy_of(POLICY);

    (void)state;
    for (size_t i = 0; i < COUNT(names); i++) {
        struct log_event event = event_of(&refusals[0]);
        struct entry entry;

        text_copy(event.name, sizeof(event.name), names[i]);
        assert_false(suggest_for_refusal(&policy, &event, &entry));
        assert_false(suggest_subtree(&policy, names[i], &entry));
    }
}

static void a_subdomain_of_a_listed_name_gets_a_subtree(void **state)
{
    AUTO_POLICY struct policy policy = policy_of(POLICY " com");
    char text[RULE_TEXT_SIZE];
    struct entry entry;

    (void)state;
    assert_true(suggest_subtree(&policy, "a.cdn.api.test", &entry));
    assert_string_equal(rule_format(&entry.rule, text), ".api.test:443/tcp");
    assert_false(suggest_subtree(&policy, "a.no.test", &entry));
    assert_false(suggest_subtree(&policy, "example.com", &entry));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_refusal_gets_the_entry_that_ends_it),
        cmocka_unit_test(a_sandboxs_text_never_becomes_more_than_one_name),
        cmocka_unit_test(a_subdomain_of_a_listed_name_gets_a_subtree),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
