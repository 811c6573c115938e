#include "tests/unit/broker/harness.h"
#include "tests/unit/unit.h"

#define TO_API ":scheme http\n:authority api.test\n"
#define ENDS NGHTTP2_FLAG_END_STREAM

static void send_frame(uint8_t type, uint8_t flags, uint32_t stream, const void *payload,
                       size_t len)
{
    AUTO(bytes_free) struct bytes frame = {0};

    bytes_add(&frame, (uint8_t[]){0, (uint8_t)(len >> 8), (uint8_t)len, type, flags}, 5);
    bytes_add(&frame, &(uint32_t){BE32(stream)}, 4);
    bytes_add(&frame, payload, len);
    harness_send(frame.at, frame.len, SIZE_MAX);
}

/* Lines of "NAME VALUE", which go as HPACK's short literals, and so may be anything. */
static void send_fields(uint32_t stream, uint8_t flags, const char *lines)
{
    AUTO_FREE char *copy = xstrdup(lines);
    AUTO(bytes_free) struct bytes block = {0};

    for (char *rest = copy, *value; (value = strsep(&rest, "\n"));) {
        const char *name = strsep(&value, " ");

        bytes_add(&block, (uint8_t[]){0, (uint8_t)strlen(name)}, 2);
        bytes_add(&block, name, strlen(name));
        bytes_add(&block, &(uint8_t){(uint8_t)strlen(value)}, 1);
        bytes_add(&block, value, strlen(value));
    }
    send_frame(NGHTTP2_HEADERS, flags | NGHTTP2_FLAG_END_HEADERS, stream, block.at, block.len);
}

static void start(unsigned mode)
{
    harness_connect(mode);
    harness_send(NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN, SIZE_MAX);
    send_frame(NGHTTP2_SETTINGS, 0, 0, "", 0);
}

static bool client_got(const char *text)
{
    return memmem(harness.got.at, harness.got.len, text, strlen(text));
}

static void a_request_arrives_whole_in_either_version(void **state UNUSED)
{
    for (unsigned mode = 0; mode <= MODE_HTTP2; mode += MODE_HTTP2) {
        start(mode | MODE_TLS);
        send_fields(1, 0,
                    TO_API ":method PUT\n:path /v1/keyed?a\napi-key " PLACEHOLDER "\ncookie b");
        send_frame(NGHTTP2_DATA, 0, 1, "body", 4);
        send_fields(1, ENDS, "sum 1");
        assert_int_equal(servers.seen.count, 1);
        const struct seen *seen = servers.seen.at[0];
        AUTO_FREE char *head = seen_format(seen);

        assert_string_equal(head, "PUT api.test /v1/keyed?a\napi-key: " SECRET "\n");
        assert_string_equal(seen->body.at, "body");
        assert_string_equal(seen->trailers, "sum: 1\n");
        assert_true(seen->is_whole);
        assert_int_equal(servers.all.at[0]->session != NULL, mode == MODE_HTTP2);
        harness_end();
    }
}

static void a_refused_stream_leaves_its_neighbours_alone(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {TO_API ":method GET\n:path /v2", "request-not-listed"},
        {TO_API ":method get\n:path /v1", "bad-request"},
        {TO_API ":method GET\n:path /v1 HTTP/1.1", "bad-request"},
        {TO_API ":method GET\n:path /v1\nhost docs.test", "bad-request"},
        {TO_API ":method GET\n:path /v1\na b\rc", "bad-request"},
        {TO_API ":method GET\n:path /v1\ntransfer-encoding chunked", "bad-request"},
        {TO_API ":method GET\n:path /v1\ncontent-length 1", "bad-request"},
        {TO_API ":method GET\n:path /v1\n:path /v2", "bad-request"},
        {":scheme http\n:authority docs.test\n:method GET\n:path /", "bad-request"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        start(0);
        send_fields(1, 0, TO_API ":method PUT\n:path /v1");
        send_fields(3, ENDS, cases[i][0]);
        send_frame(NGHTTP2_DATA, ENDS, 1, "a", 1);
        assert_holds(harness.reported, cases[i][1]);
        assert_int_equal(servers.seen.count, 1);
        assert_true(servers.seen.at[0]->is_whole);
        harness_end();
    }
}

/* To a server of HTTP/1, the surplus would be a request that nobody has judged. */
static void a_body_cannot_outrun_its_length(void **state UNUSED)
{
    static const char smuggled[] = "aGET /v2 HTTP/1.1\r\nHost: api.test\r\n\r\n";

    for (int is_long = 0; is_long < 2; is_long++) {
        start(0);
        send_fields(1, 0, TO_API ":method PUT\n:path /v1\ncontent-length 1");
        send_frame(NGHTTP2_DATA, ENDS, 1, smuggled, is_long ? strlen(smuggled) : 1);
        assert_int_equal(servers.seen.count, 1);
        assert_int_equal(servers.seen.at[0]->is_whole, !is_long);
        harness_end();
    }
}

static void a_refusal_says_what_to_ask_for(void **state UNUSED)
{
    start(0);
    send_fields(1, ENDS, TO_API ":method GET\n:path /v2");
    assert_true(client_got("Ask the operator to allow: http://api.test/v2"));
    harness_end();
}

static void too_many_resets_end_the_connection(void **state UNUSED)
{
    uint32_t resets = 0;

    start(MODE_HTTP2);
    for (; harness.fd >= 0 && resets < 300; resets++) {
        send_fields(2 * resets + 1, 0, TO_API ":method PUT\n:path /v1");
        send_frame(NGHTTP2_RST_STREAM, 0, 2 * resets + 1, "\0\0\0\10", 4);
    }
    assert_int_equal(resets, 201);
    assert_string_equal(harness.reported, "broker-limit:resets");
    harness_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_arrives_whole_in_either_version),
        cmocka_unit_test(a_refused_stream_leaves_its_neighbours_alone),
        cmocka_unit_test(a_body_cannot_outrun_its_length),
        cmocka_unit_test(a_refusal_says_what_to_ask_for),
        cmocka_unit_test(too_many_resets_end_the_connection),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
