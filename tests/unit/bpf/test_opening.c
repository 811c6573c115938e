#include "tests/unit/bpf/reading.h"
#include "tests/unit/unit.h"

struct bytes {
    unsigned char at[OPENING_BYTES_MAX + 64];
    size_t len;
};

static void put(struct bytes *to, const void *data, size_t len)
{
    memcpy(to->at + to->len, data, len);
    to->len += len;
}

static void put_number(struct bytes *to, size_t number, int size)
{
    while (size-- > 0)
        to->at[to->len++] = (unsigned char)(number >> (8 * size));
}

/* Filled with what looks like the head of an SNI extension, to catch a parser that loses count. */
static void put_field(struct bytes *to, size_t len, int size)
{
    put_number(to, len, size);
    for (size_t i = 0; i < len; i++)
        put_number(to, i % 4 == 3 ? 9 : 0, 1);
}

static void put_sni(struct bytes *to, const char *name)
{
    size_t len = strlen(name);

    put_number(to, len + 5, 4);
    put_number(to, len + 3, 2);
    put_number(to, len, 3);
    put(to, name, len);
}

static void put_other_extensions(struct bytes *to)
{
    for (size_t count = choose(4); count > 0; count--) {
        put_number(to, 1 + choose(65535), 2);
        put_field(to, choose(3) ? choose(20) : choose(1500), 2);
    }
}

static struct bytes hello_with(const struct bytes *extensions, size_t record_max)
{
    struct bytes body = {.len = 4}, stream = {.len = 0};

    put_field(&body, 33, 1); /* version and random */
    put_field(&body, choose(33), 1);
    put_field(&body, 2 + 2 * choose(30), 2);
    put_field(&body, 1, 1);
    put_number(&body, extensions->len, 2);
    put(&body, extensions->at, extensions->len);
    size_t total = body.len;

    body.len = 0;
    put_number(&body, 1U << 24 | (total - 4), 4);
    for (size_t done = 0, len; done < total; done += len) {
        len = total - done < record_max ? total - done : record_max;
        put_number(&stream, 0x160301, 3);
        put_number(&stream, len, 2);
        put(&stream, body.at + done, len);
    }
    return stream;
}

static void expect(const void *bytes, size_t len, enum opening_result result, const char *name)
{
    static const size_t steps[] = {0, 1, 2, 7, 1448, OPENING_BYTES_MAX};

    for (size_t i = 0; i < COUNT(steps); i++) {
        struct reading reading = read_stream(bytes, len, steps[i]);

        if (reading.result != result || (name && strcmp(reading.name, name) != 0))
            fail_msg("'%.60s': result %d and name '%s'", (const char *)bytes, reading.result,
                     reading.name);
    }
}

static void test_hellos_of_any_shape(void **state)
{
    static const size_t record_sizes[] = {1, 2, 5, 100, 16384, 16384};

    (void)state;
    for (int round = 0; round < 300; round++) {
        struct bytes extensions = {.len = 0};
        size_t names = choose(3);

        for (size_t i = 0; i < names; i++) {
            put_other_extensions(&extensions);
            put_sni(&extensions, choose(2) ? "API.lab.test." : "api.lab.test");
        }
        if (extensions.len < 4000)
            put_other_extensions(&extensions);
        struct bytes hello = hello_with(&extensions, CHOOSE(record_sizes));

        expect(hello.at, hello.len, names == 1 ? OPENING_DONE : OPENING_BAD,
               names ? "api.lab.test" : "");
        if (names == 1)
            expect(hello.at, choose(hello.len), OPENING_MORE, NULL);
    }
}

static void test_odd_hellos(void **state)
{
    static const char *const bad_names[] = {"",         ".",   "a..test",  ".a.test",
                                            "a/b.test", "a b", "a.test..", "\xe9.test"};
    struct bytes extensions;

    (void)state;
    for (size_t i = 0; i < COUNT(bad_names); i++) {
        extensions.len = 0;
        put_sni(&extensions, bad_names[i]);
        struct bytes hello = hello_with(&extensions, 16384);

        expect(hello.at, hello.len, OPENING_BAD, "");
    }
    for (size_t padding = HELLO_BYTES_MAX - 200; padding <= HELLO_BYTES_MAX; padding += 200) {
        extensions.len = 0;
        put_sni(&extensions, "a.test");
        put_number(&extensions, 21, 2);
        put_field(&extensions, padding, 2);
        struct bytes hello = hello_with(&extensions, 16384);

        expect(hello.at, hello.len, padding < HELLO_BYTES_MAX ? OPENING_DONE : OPENING_BAD, NULL);
    }
}

/* clang-format off */
#define CASE(text, result, name) {text, sizeof(text) - 1, OPENING_##result, name}
static const struct {
    const char *text;
    size_t len;
    enum opening_result result;
    const char *name;
} cases[] = {
    CASE("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n", DONE, "a.test"),
    CASE("\r\nPOST  /x y HTTP/1.0\nX-Host: b\nhOsT:\tA.Test.:8080 \nB: c\n\n", DONE, "a.test"),
    CASE("OPTIONS * HTTP/1.1\r\nHost:a.test\r\n\r\n", DONE, "a.test"),
    CASE("GET http://a.test:80/p HTTP/1.1\r\nHost: A.test.\r\n\r\n", DONE, "a.test"),
    CASE("GET http://a.test HTTP/1.0\r\n\r\n", DONE, "a.test"),
    CASE("CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n\r\n", DONE, "a.test"),
    CASE("PRI / HTTP/1.1\r\nHost: a.test\r\n\r\n", DONE, "a.test"),
    CASE("AVERYLONGMETHODAVERYLONGMETHODAVERYLONGMETHODAVERYLONGMETHODAVERYLONGMETHOD / HTTP/1.1\r\nHost: a.test\r\n\r\n", DONE, "a.test"),
    CASE("GET / HTTP/1.1\r\nHost: a.te", MORE, ""),
    CASE("GET / HTTP/1.1\r\nHost: a.test\r\n", MORE, "a.test"),
    CASE("GET / HTTP/1.0\r\n\r\n", BAD, ""),
    CASE("GET / HTTP/1.1\r\nHost:\r\n\r\n", BAD, ""),
    CASE("GET / HTTP/1.1\r\nHost: a.test\r\nHost: a.test\r\n\r\n", BAD, "a.test"),
    CASE("GET / HTTP/1.1\r\nHost: a.test\r\n b.test\r\n\r\n", BAD, "a.test"),
    CASE("GET / HTTP/1.1\r\nHost: a.test\r\nHost : b.test\r\n\r\n", BAD, "a.test"),
    CASE("GET / HTTP/1.1\r\nX: y\rHost: b.test\r\nHost: a.test\r\n\r\n", BAD, ""),
    CASE("GET / HTTP/1.1\rHost: b.test\r\nHost: a.test\r\n\r\n", BAD, ""),
    CASE("GET / HTTP/1.1\r\nHost: a.test b.test\r\n\r\n", BAD, "a.test"),
    CASE("GET / HTTP/1.1\r\nHost: a.test:x@b.test\r\n\r\n", BAD, "a.test"),
    CASE("GET / HTTP/1.1\r\nHost: b.test\0.a.test\r\n\r\n", BAD, ""),
    CASE("GET / HTTP/1.1\r\nHost: [::1]\r\n\r\n", BAD, ""),
    CASE("GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", BAD, "b.test"),
    CASE("GET http://a.test/ HTTP/1.1\r\nHost: a.tes\r\n\r\n", BAD, "a.test"),
    CASE("GET http://a.test/ HTTP/1.1\r\nHost: a.test.b\r\n\r\n", BAD, "a.test"),
    CASE("GET http://a.test@b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", BAD, ""),
    CASE("GET http://a.test:1@b.test/\r\n", BAD, "a.test"),
    CASE("get http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", BAD, ""),
    CASE("GET http:b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", BAD, ""),
    CASE("CONNECT b.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n", BAD, "b.test"),
    CASE("\x15\x03\x01\x00\x02\x01\x5a", BAD, ""),
    CASE("\x15\x02\x01\x00\x02\x01\x5a", BAD, ""),
    CASE("\x16\x02\x00\x00\x40\x01", BAD, ""),
    CASE("\x16\x03\x01\x00\x00", BAD, ""),
    CASE("\x16\x03\x01\x00\x01\x01\x17", BAD, ""),
    CASE("GET http://b.test/\r\n", OTHER, "b.test"),
    CASE("OPTIONS rtsp://a.test/s RTSP/1.0\r\n", OTHER, "a.test"),
    CASE("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", OTHER, ""),
    CASE("SSH-2.0-OpenSSH_9.2 Debian\r\n", SSH, ""),
    CASE("SSH-1.99-Go\r\n", SSH, ""),
    CASE("SSH-2.0-x /path\r\n", OTHER, ""),
    CASE("ssh-2.0-x\r\n", OTHER, ""),
    CASE(" SSH-2.0-x\r\n", OTHER, ""),
    CASE("SSH-2.0-x / HTTP/1.1\r\nHost: b.test\r\n\r\n", DONE, "b.test"),
    CASE("SSH-2.0-x y HTTP/1.1\r\nHost: b.test\r\n\r\n", BAD, ""),
    CASE("\0\0\0\x08\x04\xd2\x16\x2f", OTHER, ""),
    CASE("*1\r\n$4\r\nPING\r\n", OTHER, ""),
    CASE("GET key\r\n", OTHER, ""),
    CASE("get http://cache/key\r\n", OTHER, ""),
    CASE("EHLO client.test\r\n", OTHER, ""),
    CASE("CONNECT {\"verbose\":false}\r\n", OTHER, ""),
    CASE("\x16\0\0\0\x07\0", OTHER, ""),
    CASE("\x16\x40", OTHER, ""),
};
/* clang-format on */

static void test_known_openings(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++)
        expect(cases[i].text, cases[i].len, cases[i].result, cases[i].name);
}

static void expect_endless(const char *start, char filler, enum opening_result result)
{
    struct bytes stream = {.len = 0};

    put(&stream, start, strlen(start));
    memset(stream.at + stream.len, filler, sizeof(stream.at) - stream.len);
    expect(stream.at, sizeof(stream.at), result, NULL);
}

static void test_the_size_limit(void **state)
{
    (void)state;
    expect_endless("", 'x', OPENING_OTHER);
    expect_endless("SET key ", 'x', OPENING_OTHER);
    expect_endless("", '\n', OPENING_BAD);
    expect_endless("GET", ' ', OPENING_BAD);
    expect_endless("GET /", 'x', OPENING_BAD);
    expect_endless("GET / HTTP/1.1\r\nHost: ", 'x', OPENING_BAD);
    expect_endless("GET / HTTP/1.1\r\nHost: a.test\r\nCookie: ", 'x', OPENING_BAD);
}

static enum opening_result read_both_ways(const struct bytes *stream)
{
    struct reading each = read_stream(stream->at, stream->len, 0),
                   skipping = read_stream(stream->at, stream->len, 100 + choose(1500));

    assert_true(each.result == skipping.result && each.used == skipping.used);
    assert_string_equal(each.name, skipping.name);
    return each.result;
}

/* Seeded: whatever a long value holds, skipping it gives what reading each byte does. */
static void test_long_values(void **state)
{
    static const char *const pieces[] = {
        "\r\n", "\n", "\r", "\t", "\x0e", "\x8a\x8d", "\r\nHost: a.test\r\n", "\r\nA:", "\nB: "};
    static struct bytes stream;
    unsigned done = 0;

    (void)state;
    for (int round = 0; round < 3000; round++) {
        stream.len = 0;
        put(&stream, "GET / HTTP/1.1\r\nA: ", 19);
        for (size_t count = choose(5); count > 0; count--) {
            const char *piece = CHOOSE(pieces);

            for (size_t len = choose(round % 300 ? 400 : 16000); len > 0; len--)
                put_number(&stream, 0x0e + choose(0xf2), 1);
            put(&stream, piece, strlen(piece));
        }
        put(&stream, "\r\nHost: b.test\r\n\r\n", 18);
        done += read_both_ways(&stream) == OPENING_DONE;
    }
    assert_true(done > 500 && done < 2500);
}

/* Seeded: the same for many short lines, whose names hold any byte at any place. */
static void test_many_headers(void **state)
{
    static const char *const names[] = {"", "Host", "hOST", "Date", "X-Host", "Hos", "Hosts"};
    static const char *const ends[] = {"\r\n", "\r\n", "\r\n", "\r\n", "\r\n", "\n", "\t\r\n"};
    static struct bytes stream;
    unsigned done = 0;

    (void)state;
    for (int round = 0; round < 20000; round++) {
        stream.len = 0;
        put(&stream, "GET / HTTP/1.1\r\n", 16);
        for (size_t count = 1 + choose(6); count > 0; count--) {
            const char *name = choose(4) ? "" : CHOOSE(names), *end = CHOOSE(ends);

            put(&stream, name, strlen(name));
            for (size_t len = *name ? 0 : choose(choose(8) ? 20 : 130); len > 0; len--)
                put_number(&stream, choose(40) ? 'a' + choose(26) : choose(256), 1);
            put(&stream, ":", 1);
            for (size_t len = choose(120); len > 0; len--)
                put_number(&stream, choose(400) ? 'a' + choose(26) : choose(16), 1);
            put(&stream, end, strlen(end));
        }
        put(&stream, "Host: b.test\r\n\r\n", 16);
        for (int i = 0; i < SKIP_BYTES; i++) /* a body, so that there is room for a stride */
            put(&stream, "x", 1);
        done += read_both_ways(&stream) == OPENING_DONE;
    }
    assert_true(done > 4000 && done < 16000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_hellos_of_any_shape), cmocka_unit_test(test_odd_hellos),
        cmocka_unit_test(test_known_openings),      cmocka_unit_test(test_the_size_limit),
        cmocka_unit_test(test_long_values),         cmocka_unit_test(test_many_headers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
