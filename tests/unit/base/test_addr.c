#include "base/addr.h"
#include "tests/unit/unit.h"

static struct addr addr_of(const char *text)
{
    struct addr addr = {0};

    assert_int_equal(addr_parse(text, &addr), 0);
    return addr;
}

static void assert_guard(const char *addresses, enum guard guard)
{
    AUTO_FREE char *copy = xstrdup(addresses);

    for (char *rest = copy; rest;) {
        const char *text = strsep(&rest, " ");
        struct addr addr = addr_of(text);

        if (addr_guard(&addr) != guard)
            fail_msg("%s has guard %d", text, addr_guard(&addr));
    }
}

static void ranges_are_guarded_to_their_edges(void **state)
{
    (void)state;
    assert_guard("9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 "
                 "192.0.2.1 198.18.0.1 223.255.255.255 2001:db8::1 64:ff9b::c000:201",
                 GUARD_NONE);
    assert_guard("10.0.0.0 172.16.0.0 172.31.255.255 192.168.255.255 100.64.0.0 100.127.255.255 "
                 "fc00:: fdff::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:c0a8:1::1",
                 GUARD_PRIVATE);
    assert_guard("0.0.0.0 127.255.0.1 169.254.0.1 224.0.0.1 255.255.255.255 :: ::1 febf::1 ff02::1 "
                 "64:ff9b::7f00:1",
                 GUARD_SPECIAL);
}

static void a_mapped_address_is_its_ipv4_address(void **state)
{
    struct addr mapped = addr_of("::ffff:192.0.2.129");
    struct addr plain = addr_of("192.0.2.129");
    char text[ADDR_TEXT_SIZE];

    (void)state;
    assert_string_equal(addr_format(&mapped, text), "192.0.2.129");
    assert_true(addr_equal(&mapped, &plain));
}

static void endpoints_survive_a_socket_address(void **state)
{
    static const struct {
        const char *text, *address;
        uint16_t port;
        uint32_t scope_id;
    } good[] = {
        {"192.0.2.1", "192.0.2.1", 53, 0},
        {"192.0.2.1:5353", "192.0.2.1", 5353, 0},
        {"2001:db8::1", "2001:db8::1", 53, 0},
        {"[fe80::1%7]:54", "fe80::1", 54, 7},
    };
    static const char *const bad[] = {"",     "10.1",   "192.0.2.1:0", "192.0.2.1:65536",
                                      "[::1", "[::1]x", "a.test",      "fe80::1%no-such-link"};
    struct sockaddr_storage storage;
    struct endpoint endpoint;
    char text[ADDR_TEXT_SIZE];

    (void)state;
    for (size_t i = 0; i < COUNT(good); i++) {
        assert_int_equal(endpoint_parse(good[i].text, 53, &endpoint), 0);
        endpoint_to_sockaddr(&endpoint, &storage);
        assert_int_equal(endpoint_from_sockaddr((struct sockaddr *)&storage, &endpoint), 0);
        assert_string_equal(addr_format(&endpoint.addr, text), good[i].address);
        assert_int_equal(endpoint.port, good[i].port);
        assert_int_equal(endpoint.scope_id, good[i].scope_id);
    }
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_true(endpoint_parse(bad[i], 53, &endpoint) < 0);
}

static void names_are_classed_by_whole_labels(void **state)
{
    char text[NAME_LEN_MAX + 1];
    struct name packed;

    (void)state;
    assert_true(name_is_local("db") && name_is_local("a.home.arpa"));
    assert_false(name_is_local("a.plan") || name_is_local("local.example") || name_is_local(""));
    assert_true(name_is_plain("_a-1.test"));
    assert_false(name_is_plain("") || name_is_plain("a.") || name_is_plain("A.test"));
    name_pack("api.test", &packed);
    assert_string_equal(packed.reversed, "tset.ipa");
    assert_string_equal(name_unpack(&packed, text), "api.test");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_are_guarded_to_their_edges),
        cmocka_unit_test(a_mapped_address_is_its_ipv4_address),
        cmocka_unit_test(endpoints_survive_a_socket_address),
        cmocka_unit_test(names_are_classed_by_whole_labels),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
