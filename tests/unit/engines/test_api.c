#include "engines/api.h"
#include "tests/unit/unit.h"

#define CHUNKED "HTTP/1.1 200 OK\r\ntransfer-encoding: Chunked\r\n\r\n"

static struct error error;

static int parse(const char *reply, size_t len, const char *expected)
{
    AUTO_JSON json_object *body = NULL;
    int err = api_parse_reply(reply, len, &body, &error);

    if (!err)
        assert_string_equal(json_line(body), expected);
    return err;
}

static void a_reply_counts_only_when_whole(void **state)
{
    static const char *const replies[] = {
        "HTTP/1.0 200 OK\r\nA: b\r\n\r\n{\"Id\":\"0123456789\"}",
        (CHUNKED "2\r\n{\"\r\n11;ext\r\nId\":\"0123456789\"}\r\n0\r\n\r\n"),
    };

    (void)state;
    for (size_t i = 0; i < COUNT(replies); i++) {
        assert_int_equal(parse(replies[i], strlen(replies[i]), "{\"Id\":\"0123456789\"}"), 0);
        for (size_t len = 0; len < strlen(replies[i]); len++)
            assert_int_equal(parse(replies[i], len, ""), -EBADMSG);
    }
}

static void chunk_sizes_are_not_believed(void **state)
{
    static const char *const replies[] = {
        CHUNKED "ffffffffffffffff\r\n{}\r\n0\r\n",
        CHUNKED "-2\r\n{}\r\n0\r\n",
        CHUNKED "9\r\n{}\r\n0\r\n",
        CHUNKED "zz\r\n{}\r\n0\r\n",
    };

    (void)state;
    for (size_t i = 0; i < COUNT(replies); i++)
        assert_int_equal(parse(replies[i], strlen(replies[i]), ""), -EBADMSG);
}

static void an_engines_complaint_is_quoted_safely(void **state)
{
    const char *missing = "HTTP/1.0 404 Not Found\r\n\r\nnot json";
    const char *broken = "HTTP/1.0 500 Oops\r\n\r\n{\"message\":\"a\\u001b[2J\"}";

    (void)state;
    assert_int_equal(parse(missing, strlen(missing), ""), -ENXIO);
    assert_int_equal(parse(broken, strlen(broken), ""), -EIO);
    assert_string_equal(error.text, "the engine answered 500: a\\x1b[2J");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_counts_only_when_whole),
        cmocka_unit_test(chunk_sizes_are_not_believed),
        cmocka_unit_test(an_engines_complaint_is_quoted_safely),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
