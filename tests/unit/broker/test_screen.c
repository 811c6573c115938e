/* The reply to a request that was lent a secret, from the server's socket to the client's. */
#include <brotli/encode.h>
#include <zlib.h>
#include <zstd.h>

#include "tests/unit/broker/harness.h"
#include "tests/unit/unit.h"

#define BASIC "bWU6cGxhY2UtMQ=="                          /* me:PLACEHOLDER */
#define BASIC_SENT "bWU6bWFkZS11cC12YWx1ZS0wMTIzNDU2Nzg5" /* me:SECRET */
#define REQUEST "GET /v1/keyed HTTP/1.1\r\nHost: api.test\r\nAuthorization: Basic " BASIC "\r\n\r\n"

enum framing {
    BY_LENGTH,
    BY_CHUNKS,
    BY_CLOSING,
    BY_FRAMES, /* of HTTP/2 */
    FRAMINGS
};

static const char *const codings[] = {"identity", "gzip", "deflate", "Deflate", "br", "zstd"};

/* "Deflate" stands for the kind without zlib's header. */
static struct bytes encode(const char *coding, const struct bytes *text)
{
    size_t size = text->len + text->len / 100 + 256;
    struct bytes coded = {xcalloc(size, 1), size};
    z_stream stream = {.next_in = (uint8_t *)text->at,
                       .avail_in = (uInt)text->len,
                       .next_out = (uint8_t *)coded.at,
                       .avail_out = (uInt)size};

    if (*coding == 'i') {
        memcpy(coded.at, must(text->at), coded.len = text->len);
    } else if (*coding == 'b') {
        assert_true(BrotliEncoderCompress(2, 16, BROTLI_MODE_TEXT, text->len, stream.next_in,
                                          &coded.len, stream.next_out));
    } else if (*coding == 'z') {
        coded.len = ZSTD_compress(coded.at, size, text->at, text->len, 1);
    } else {
        deflateInit2(&stream, 1, Z_DEFLATED, *coding == 'g' ? 31 : *coding == 'd' ? 15 : -15, 8, 0);
        assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
        coded.len = stream.total_out;
        deflateEnd(&stream);
    }
    return coded;
}

static void put(const void *data, size_t len)
{
    struct server *server = servers.all.at[0];

    for (size_t at = 0; at < len && server->fd >= 0; harness_run()) {
        ssize_t sent = send(server->fd, (const char *)data + at, len - at, MSG_NOSIGNAL);

        at += sent > 0 ? (size_t)sent : 0;
    }
}

static void put_frame(uint8_t type, uint8_t flags, const void *data, size_t len)
{
    put((uint8_t[]){0, (uint8_t)(len >> 8), (uint8_t)len, type, flags, 0, 0, 0, 1}, 9);
    put(data, len);
}

/* `fields` are lines of "name:value". */
static void begin_reply(enum framing framing, const char *fields, size_t len)
{
    AUTO_FREE char *copy = xstrdup(fields);
    AUTO(bytes_free) struct bytes block = {0};

    harness_connect(MODE_TLS | (framing == BY_FRAMES ? MODE_HTTP2 : 0));
    servers.reply = "";
    harness_send(REQUEST, strlen(REQUEST), SIZE_MAX);
    assert_holds(servers.seen.at[0]->fields, BASIC_SENT);
    AUTO_FREE char *head =
        xasprintf(framing == BY_LENGTH   ? "HTTP/1.1 200 OK\r\ncontent-length:%zu\r\n"
                  : framing == BY_CHUNKS ? "HTTP/1.1 200 OK\r\ntransfer-encoding:chunked\r\n"
                                         : "HTTP/1.1 200 OK\r\n",
                  len);

    bytes_add(&block, "\x88", 1); /* :status 200 */
    for (char *rest = copy, *value; (value = strsep(&rest, "\n"));) {
        text_append(&head, value);
        text_append(&head, "\r\n");
        const char *name = strsep(&value, ":");

        bytes_add(&block, (char[]){0, (char)strlen(name)}, 2);
        bytes_add(&block, name, strlen(name));
        bytes_add(&block, (char[]){(char)strlen(value)}, 1);
        bytes_add(&block, value, strlen(value));
    }
    text_append(&head, "\r\n");
    if (framing == BY_FRAMES)
        put_frame(NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, block.at, block.len);
    else
        put(head, strlen(head));
}

static void put_piece(enum framing framing, const char *data, size_t len)
{
    AUTO_FREE char *size = xasprintf("%zx\r\n", len);

    if (framing == BY_FRAMES) {
        put_frame(NGHTTP2_DATA, 0, data, len);
    } else if (len > 0) {
        put(size, framing == BY_CHUNKS ? strlen(size) : 0);
        put(data, len);
        put("\r\n", framing == BY_CHUNKS ? 2 : 0);
    }
}

static void end_reply(enum framing framing)
{
    if (framing == BY_FRAMES)
        put_frame(NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, "", 0);
    else if (framing == BY_CHUNKS)
        put("0\r\n\r\n", 5);
    else if (framing == BY_CLOSING)
        close_at(&servers.all.at[0]->fd);
    harness_run();
}

/* The body as far as the client has it. Returns whether that is all of it. */
static bool read_reply(struct bytes *body)
{
    const char *got = harness.got.at ?: "", *at = strstr(got, "\r\n\r\n"),
               *end = got + harness.got.len;
    const char *length = at ? strstr(got, "Content-Length: ") : NULL;

    bytes_free(body);
    bytes_add(body, "", 0);
    if (!at)
        return false;
    at += 4;
    if (length && length < at) {
        bytes_add(body, at, (size_t)(end - at));
        return body->len == strtoull(length + strlen("Content-Length: "), NULL, 10);
    }
    if (memmem(got, (size_t)(at - got), "Connection: close", strlen("Connection: close"))) {
        bytes_add(body, at, (size_t)(end - at));
        return harness.fd < 0;
    }
    for (char *after; at < end; at += 2) {
        size_t size = strtoull(at, &after, 16);

        if (size == 0)
            return true;
        bytes_add(body, after + 2, size);
        at = after + 2 + size;
    }
    return false;
}

/* What the server says, and what the client is to get. */
static void draw_text(struct bytes *text, struct bytes *wanted)
{
    static const char *const parts[][2] = {
        {SECRET, PLACEHOLDER},
        {BASIC_SENT, BASIC},
        {"made-up-value%2d0123456789", PLACEHOLDER},
        {"made\\u002Dup-value-0123456789", PLACEHOLDER},
        {"made-up-value-012345678 ", NULL},
        {"mmade-up-", NULL},
        {"bWU6", NULL},
        {"\"}\n\ndata: ", NULL},
        {"\xc3\xa9%", NULL},
    };

    for (size_t i = 0, count = 2 + choose(3); i < count; i++) {
        const char *const *part = parts[i == 1 ? choose(4) : choose(COUNT(parts))];

        bytes_add(text, part[0], strlen(part[0]));
        bytes_add(wanted, part[1] ?: part[0], strlen(part[1] ?: part[0]));
    }
}

/* It is split at `first`, and then into pieces of `piece` bytes. */
static void check_split(enum framing framing, const char *coding, const struct bytes *coded,
                        const struct bytes *wanted, size_t first, size_t piece)
{
    AUTO_FREE char *fields =
        xasprintf("content-encoding:%s\nx-echo:a " SECRET " Basic " BASIC_SENT, coding);
    AUTO(bytes_free) struct bytes body = {0};

    begin_reply(framing, fields, coded->len);
    put_piece(framing, coded->at, first);
    for (size_t at = first; at < coded->len; at += piece)
        put_piece(framing, coded->at + at, coded->len - at < piece ? coded->len - at : piece);
    end_reply(framing);
    assert_true(read_reply(&body));
    assert_string_equal(body.at, wanted->at);
    assert_holds(harness.got.at, "x-echo: a " PLACEHOLDER " Basic " BASIC "\r\n");
    assert_true(*coding == 'i' || !strstr(harness.got.at, "content-encoding"));
    assert_true(*coding != 'i' || framing != BY_LENGTH || strstr(harness.got.at, "Content-Length"));
    harness_end();
}

static void the_value_comes_back_as_the_placeholder_at_any_split(void **state UNUSED)
{
    for (size_t round = 0; round < 2 * FRAMINGS * COUNT(codings); round++) {
        enum framing framing = round % FRAMINGS;
        const char *coding = codings[round / FRAMINGS % COUNT(codings)];
        AUTO(bytes_free) struct bytes text = {0};
        AUTO(bytes_free) struct bytes wanted = {0};

        draw_text(&text, &wanted);
        AUTO(bytes_free) struct bytes coded = encode(coding, &text);

        for (size_t first = 0; first <= coded.len; first++)
            check_split(framing, coding, &coded, &wanted, first, coded.len);
        check_split(framing, coding, &coded, &wanted, 0, 1);
        check_split(framing, coding, &coded, &wanted, choose(coded.len), 2 + choose(9));
    }
}

static void no_event_of_a_stream_is_held_back(void **state UNUSED)
{
    static const char *const events[] = {"data: made-up-value-\n\n", "{\"text\":\"made\"}",
                                         ": \r\n", "a word ", "{\"a\":1}\n"};

    for (size_t round = 0; round < 2 * FRAMINGS; round++) {
        enum framing framing = round / 2;
        AUTO(bytes_free) struct bytes body = {0};
        AUTO_FREE char *sent = NULL;
        z_stream stream = {0};
        uint8_t coded[256];

        begin_reply(framing,
                    round % 2 ? "content-type:text/event-stream\ncontent-encoding:deflate"
                              : "content-type:text/event-stream",
                    1000);
        assert_holds(harness.got.at, "\r\n\r\n");
        deflateInit(&stream, 1);
        for (size_t i = 0; i < COUNT(events); i++) {
            stream.next_in = (uint8_t *)events[i];
            stream.avail_in = (uInt)strlen(events[i]);
            stream.next_out = coded;
            stream.avail_out = sizeof(coded);
            deflate(&stream, Z_SYNC_FLUSH);
            put_piece(framing, round % 2 ? (char *)coded : events[i],
                      round % 2 ? sizeof(coded) - stream.avail_out : strlen(events[i]));
            text_append(&sent, events[i]);
            assert_false(read_reply(&body));
            assert_string_equal(body.at, sent);
        }
        deflateEnd(&stream);
        harness_end();
    }
}

/* Or a sandbox could learn the value a byte at a time, from where its own guesses are split. */
static void a_right_guess_is_held_back_just_as_a_wrong_one(void **state UNUSED)
{
    static const char *const guesses[] = {"a made-up-v", "a made-up-w", "a mxxxxxxxx"};

    for (size_t i = 0; i < COUNT(guesses); i++) {
        AUTO(bytes_free) struct bytes body = {0};

        begin_reply(BY_CHUNKS, "content-type:text/plain", 0);
        put_piece(BY_CHUNKS, guesses[i], strlen(guesses[i]));
        read_reply(&body);
        assert_string_equal(body.at, "a ");
        harness_end();
    }
}

static void what_is_no_text_passes_as_it_is(void **state UNUSED)
{
    AUTO(bytes_free) struct bytes body = {0};

    begin_reply(BY_LENGTH, "content-type:application/octet-stream\ncontent-encoding:odd", 100000);
    put_piece(BY_LENGTH, "made-up", 7);
    read_reply(&body);
    assert_string_equal(body.at, "made-up");
    assert_holds(harness.got.at, "content-encoding: odd\r\nContent-Length: 100000\r\n");
    harness_end();
}

static void a_text_that_cannot_be_searched_does_not_pass(void **state UNUSED)
{
    static const char *const fields[] = {"content-encoding:compress", "content-encoding:gzip, br",
                                         "content-encoding:gzip\ncontent-encoding:gzip",
                                         "content-encoding:gzip", "content-encoding:zstd"};

    for (size_t round = 0; round < COUNT(fields) * FRAMINGS; round++) {
        enum framing framing = round % FRAMINGS;
        AUTO(bytes_free) struct bytes body = {0};
        bool is_known = round / FRAMINGS >= 3;

        begin_reply(framing, fields[round / FRAMINGS], strlen(SECRET));
        put_piece(framing, SECRET, strlen(SECRET));
        end_reply(framing);
        /* A pair of sockets cannot show the reset that ends such a body. */
        assert_int_equal(read_reply(&body), !is_known || framing == BY_CLOSING);
        assert_holds(harness.got.at, is_known ? "HTTP/1.1 200" : "502 Bad Gateway");
        assert_null(strstr(harness.got.at, "made-up"));
        assert_string_equal(harness.reported, "unreadable-reply");
        harness_end();
    }
}

static void a_body_that_is_cut_short_is_not_shown_as_whole(void **state UNUSED)
{
    AUTO(bytes_free) struct bytes body = {0};

    for (size_t len = 100; len <= 100000; len *= 1000) {
        begin_reply(BY_LENGTH, "content-type:text/plain", len);
        put_piece(BY_LENGTH, "a made-up-value-012345678", 25);
        end_reply(BY_CLOSING);
        /* A short one is collected first, so its client has no head yet and can be answered. */
        assert_int_equal(read_reply(&body), len == 100);
        assert_holds(harness.got.at, len == 100 ? "HTTP/1.1 502" : "HTTP/1.1 200");
        assert_null(strstr(harness.got.at, "made"));
        assert_string_equal(harness.reported, "server-failed:cut");
        harness_end();
    }
}

static void a_body_is_decoded_no_faster_than_it_is_read(void **state UNUSED)
{
    AUTO(bytes_free) struct bytes text = {xcalloc(3 << 20, 1), 3 << 20};

    memcpy(text.at + text.len - strlen(SECRET), SECRET, strlen(SECRET));
    for (size_t i = 0; i < 6; i++) {
        enum framing framing = i % 2 ? BY_FRAMES : BY_LENGTH;
        const char *coding = (const char *[]){"gzip", "br", "zstd"}[i / 2];
        AUTO(bytes_free) struct bytes coded = encode(coding, &text);
        AUTO_FREE char *fields = xasprintf("content-encoding:%s", coding);
        AUTO(bytes_free) struct bytes body = {0};

        begin_reply(framing, fields, coded.len);
        int client = take_fd(&harness.fd);

        put_piece(framing, coded.at, coded.len);
        end_reply(framing);
        assert_in_range(harness.client->conn->out.len, 1, 128 << 10);
        harness.fd = client;
        harness_run();
        assert_true(read_reply(&body));
        assert_int_equal(body.len, text.len - strlen(SECRET) + strlen(PLACEHOLDER));
        assert_string_equal(body.at + body.len - strlen(PLACEHOLDER), PLACEHOLDER);
        harness_end();
    }
}

static void interim_heads_phrases_and_trailers_are_searched_too(void **state UNUSED)
{
    harness_connect(MODE_TLS);
    servers.reply =
        "HTTP/1.1 103 Hints\r\nLink: </?k=" SECRET ">\r\n\r\nHTTP/1.1 401 Not " SECRET
        "\r\nCookie: " SECRET "\r\nContent-Type: application/grpc\r\n"
        "Transfer-Encoding: chunked\r\n\r\n18\r\n" SECRET "\r\n0\r\nWhy: " SECRET "\r\n\r\n";
    servers.reply_len = strlen(servers.reply);
    harness_send(REQUEST, strlen(REQUEST), SIZE_MAX);
    assert_null(strstr(harness.got.at, "made-up"));
    assert_holds(harness.got.at, "Link: </?k=" PLACEHOLDER ">");
    assert_holds(harness.got.at, PLACEHOLDER "\r\n0\r\nWhy: " PLACEHOLDER "\r\n\r\n");
    harness_end();
}

static void the_length_in_the_reply_to_a_head_stays(void **state UNUSED)
{
    static const char request[] =
        "HEAD /v1/keyed HTTP/1.1\r\nHost: api.test\r\nApi-Key: " PLACEHOLDER "\r\n\r\n";

    harness_connect(MODE_TLS | MODE_HTTP2);
    servers.reply = "";
    harness_send(request, strlen(request), SIZE_MAX);
    put_frame(NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, "\x88\x0f\x0d\003500", 7);
    end_reply(BY_FRAMES);
    assert_holds(harness.got.at, "Content-Length: 500\r\n");
    harness_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_value_comes_back_as_the_placeholder_at_any_split),
        cmocka_unit_test(no_event_of_a_stream_is_held_back),
        cmocka_unit_test(a_right_guess_is_held_back_just_as_a_wrong_one),
        cmocka_unit_test(what_is_no_text_passes_as_it_is),
        cmocka_unit_test(a_text_that_cannot_be_searched_does_not_pass),
        cmocka_unit_test(a_body_that_is_cut_short_is_not_shown_as_whole),
        cmocka_unit_test(a_body_is_decoded_no_faster_than_it_is_read),
        cmocka_unit_test(the_length_in_the_reply_to_a_head_stays),
        cmocka_unit_test(interim_heads_phrases_and_trailers_are_searched_too),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
