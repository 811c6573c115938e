#include "tests/unit/broker/harness.h"
#include "tests/unit/unit.h"

#define TO_API " HTTP/1.1\r\nHost: api.test\r\n"
#define GET "GET /v1" TO_API "\r\n"

static void send_in_pieces(const char *text, size_t piece)
{
    harness_send(text, strlen(text), piece);
}

static void send_text(const char *text)
{
    send_in_pieces(text, SIZE_MAX);
}

static void reply_with(const char *text)
{
    servers.reply = text;
    servers.reply_len = strlen(text);
}

static const char *wire(size_t server)
{
    assert_true(server < servers.all.count);
    return servers.all.at[server]->got.at;
}

static size_t count_whole(void)
{
    size_t count = 0;

    ARRAY_EACH (seen, &servers.seen)
        count += (*seen)->is_whole;
    return count;
}

static void a_request_is_written_afresh_however_it_is_split(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"GET http://API.test.?a HTTP/1.1\r\n\r\n", NULL},
        {"GET http://API.test./v1?a HTTP/1.0\r\nA:\t b \r\nCookie: c\r\n\r\n",
         "GET /v1?a" TO_API "A: b\r\n\r\n"},
        {"GET /v1" TO_API
         "Connection: a\r\nA: 1\r\nKeep-Alive: 1\r\nTE: gzip\r\nContent_Length: 5\r\n"
         "Proxy-Authorization: b\r\nUpgrade: h2c\r\n\r\n",
         GET},
        {"GET / HTTP/1.1\r\nHost: docs.test:80\r\nCookie: a\r\nB:\r\nCookie: c\r\n\r\n",
         "GET / HTTP/1.1\r\nHost: docs.test:80\r\nB: \r\nCookie: a; c\r\n\r\n"},
        {"OPTIONS * HTTP/1.1\r\nHost: docs.test\r\n\r\n",
         "OPTIONS * HTTP/1.1\r\nHost: docs.test\r\n\r\n"},
        {"PUT /v1" TO_API "content-length: 002\r\n\r\nab",
         "PUT /v1" TO_API "Content-Length: 2\r\n\r\nab"},
        {"PUT /v1" TO_API
         "transfer-encoding: Chunked\r\n\r\n01;a=b\r\nc\r\n0\r\nD: e\r\nHost: f\r\n\r\n",
         "PUT /v1" TO_API "Transfer-Encoding: chunked\r\n\r\n1\r\nc\r\n0\r\nD: e\r\n\r\n"},
    };

    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        harness_connect(0);
        send_in_pieces(cases[i / 2][0], i % 2 ? 1 : SIZE_MAX);
        assert_holds(harness.got.at, cases[i / 2][1] ? "HTTP/1.1 200" : "HTTP/1.1 403");
        assert_string_equal(servers.all.count ? wire(0) : "", cases[i / 2][1] ?: "");
        harness_end();
    }
}

static void what_is_refused_reaches_no_server_and_is_explained(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"GET /v2" TO_API "\r\n", "request-not-listed"},
        {"GET /v1/Admin;a" TO_API "\r\n", "denied"},
        {"GET /v1/%2e%2e/v2" TO_API "\r\n", "bad-request"},
        {"list /v1" TO_API "\r\n", "bad-request"},
        {"GET\t/v1" TO_API "\r\n", "bad-request"},
        {"GET *" TO_API "\r\n", "bad-request"},
        {"TRACE /v1" TO_API "\r\n", "bad-request"},
        {"CONNECT api.test:80" TO_API "\r\n", "bad-request"},
        {"GET /v1" TO_API "Host: docs.test\r\n\r\n", "bad-request"},
        {"GET /v1 HTTP/1.1\r\nHost: api.test:81\r\n\r\n", "bad-request"},
        {"GET /v1" TO_API "X_Original_URL: /v2\r\n\r\n", "bad-request"},
        {"GET /v1" TO_API "A : b\r\n\r\n", "bad-request"},
        {"GET /v1" TO_API "A: b\rHost: c\r\n\r\n", "bad-request"},
        {"PUT /v1" TO_API "Content-Length: 1\r\nContent-Length: 1\r\n\r\na", "bad-request"},
        {"PUT /v1" TO_API "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "bad-request"},
        {"PUT /v1" TO_API "Transfer-Encoding: gzip, chunked\r\n\r\n", "bad-request"},
        {"GET /?_method=PUT HTTP/1.1\r\nHost: docs.test\r\n\r\n", "bad-request"},
        {"GET / HTTP/1.1\r\nHost: docs.test\r\nContent-Length: 1\r\n\r\na", "request-not-listed"},
        {"GET /v1" TO_API "Authorization: Bearer mine\r\n\r\n", "foreign-credential"},
        {"GET /v1?%6bey=mine" TO_API "\r\n", "foreign-credential"},
    };

    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        harness_connect(0);
        send_in_pieces(cases[i / 2][0], i % 2 ? 1 : SIZE_MAX);
        assert_holds(harness.got.at, "HTTP/1.1 403");
        assert_holds(harness.got.at, cases[i / 2][1]);
        assert_string_equal(harness.reported, cases[i / 2][1]);
        assert_int_equal(harness.attempts, 0);
        harness_end();
    }
}

static void any_method_in_capitals_passes(void **state UNUSED)
{
    static const char *const methods[] = {"LIST", "QUERY", "M-SEARCH", "UPDATEREDIRECTREF", "X_1"};

    for (size_t i = 0; i < 2 * COUNT(methods); i++) {
        AUTO_FREE char *request =
            xasprintf("\r\n%s / HTTP/1.1\r\nHost: any.test\r\n\r\n", methods[i / 2]);

        harness_set_policy("any.test:80+inspect");
        harness_connect(0);
        send_in_pieces(request, i % 2 ? 1 : SIZE_MAX);
        assert_string_equal(wire(0), request + 2);
        harness_end();
    }
    harness_set_policy(POLICY);
}

static void a_head_has_limits(void **state UNUSED)
{
    static const struct {
        int fields, width;
        bool passes;
    } cases[] = {{FIELDS_MAX - 1, 1, true},
                 {FIELDS_MAX, 1, false},
                 {1, HEAD_BYTES_MAX - 100, true},
                 {1, HEAD_BYTES_MAX, false}};

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *head = xstrdup("GET /v1" TO_API);
        AUTO_FREE char *field = xasprintf("A: %0*d\r\n", cases[i].width, 0);

        for (int added = 0; added < cases[i].fields; added++)
            text_append(&head, field);
        text_append(&head, "\r\n");
        harness_connect(0);
        send_text(head);
        assert_int_equal(count_whole(), cases[i].passes);
        assert_holds(harness.got.at, cases[i].passes ? "200 OK" : "bad-request");
        harness_end();
    }
}

static void pipelined_requests_are_each_judged_and_share_a_server(void **state UNUSED)
{
    harness_connect(0);
    send_text(GET "GET /v2" TO_API "\r\nGET / HTTP/1.1\r\nHost: docs.test\r\n\r\n" GET);
    assert_string_equal(harness.judged,
                        "passed GET /v1\nrefused GET /v2\nrefused GET /\npassed GET /v1\n");
    assert_string_equal(wire(0), GET GET);
    harness_end();
}

static void the_secret_goes_only_over_tls_and_where_it_is_lent(void **state UNUSED)
{
    static const struct {
        unsigned mode;
        const char *head, *sent;
    } cases[] = {
        {MODE_TLS, "GET /v1/keyed" TO_API "Authorization: Bearer " PLACEHOLDER, "Bearer " SECRET},
        {MODE_TLS, "GET /v1/keyed" TO_API "A: " PLACEHOLDER, "A: " PLACEHOLDER},
        {MODE_TLS, "GET /v1/keyed HTTP/1.1\r\nHost: docs.test\r\nApi-Key: " PLACEHOLDER,
         "Api-Key: " PLACEHOLDER},
        {MODE_TLS, "GET /v1/other" TO_API "Api-Key: " PLACEHOLDER, NULL},
        {0, "GET /v1/keyed" TO_API "Api-Key: " PLACEHOLDER, NULL},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        harness_connect(cases[i].mode);
        send_text(cases[i].head);
        send_text("\r\n\r\n");
        assert_int_equal(harness.attempts, cases[i].sent != NULL);
        assert_holds(cases[i].sent ? wire(0) : harness.got.at,
                     cases[i].sent ?: "foreign-credential");
        harness_end();
    }
}

static void a_request_that_goes_wrong_midway_never_ends_at_its_server(void **state UNUSED)
{
    static const char *const ends[] = {"0\r\nA: b\r\n\r\n", "0\r\nApi-Key: mine\r\n\r\n",
                                       "0\r\nX-Rewrite-Url: /v2\r\n\r\n", "z\r\n"};

    for (size_t i = 0; i < COUNT(ends); i++) {
        harness_connect(0);
        send_text("PUT /v1" TO_API "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n");
        send_text(ends[i]);
        assert_int_equal(count_whole(), i == 0);
        assert_int_equal(servers.all.at[0]->fd >= 0, i == 0);
        harness_end();
    }
}

static void an_edit_ends_the_request_that_it_refuses(void **state UNUSED)
{
    for (int is_refused = 0; is_refused < 2; is_refused++) {
        harness_connect(0);
        send_text("PUT /v1" TO_API "Content-Length: 2\r\n\r\na");
        harness_set_policy(is_refused ? "http://api.test/v1+get" : "http://api.test/v1+put");
        send_text("b");
        assert_int_equal(count_whole(), !is_refused);
        harness_end();
        harness_set_policy(POLICY);
    }
}

static void a_response_is_framed_for_its_client(void **state UNUSED)
{
    static const char chunked[] =
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n";
    static const char *const cases[][3] = {
        {GET, chunked, chunked},
        {GET, "HTTP/1.0 200 OK\r\nAlt-Svc: h3\r\n\r\na",
         "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\na"},
        {"GET /v1 HTTP/1.0\r\nHost: api.test\r\n\r\n", chunked,
         "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\na"},
        {"HEAD /v1" TO_API "\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n",
         "HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n"},
        {GET, "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 204 No\r\n\r\nHTTP/1.1 200 Unasked\r\n\r\n",
         "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 204 No\r\n\r\n"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        harness_connect(0);
        reply_with(cases[i][1]);
        servers.closes = true;
        send_text(cases[i][0]);
        assert_string_equal(harness.got.at, cases[i][2]);
        harness_end();
    }
}

static void only_an_agreed_websocket_becomes_a_tunnel(void **state UNUSED)
{
    static const char agrees[] =
        "HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

    harness_connect(0);
    reply_with(agrees);
    send_text("GET /v1" TO_API "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\nearly");
    send_text(" late");
    assert_string_equal(harness.got.at, agrees);
    assert_holds(wire(0), "\r\n\r\nearly late");
    harness_end();

    harness_connect(0);
    reply_with(agrees);
    send_text(GET);
    assert_holds(harness.got.at, "HTTP/1.1 502");
    harness_end();

    harness_connect(0);
    send_text("GET /v1" TO_API "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\nGET /v2" TO_API
              "\r\n");
    assert_string_equal(harness.judged, "passed GET /v1\nrefused GET /v2\n");
    harness_end();
}

static void requests_in_a_proxys_tunnel_are_judged_too(void **state UNUSED)
{
    harness_connect(MODE_PROXY);
    send_text("CONNECT off.test:80 HTTP/1.1\r\n\r\n");
    assert_int_equal(harness.attempts, 0);
    harness_end();

    harness_connect(MODE_PROXY);
    send_text("CONNECT api.test:80 HTTP/1.1\r\n\r\nGET /v2" TO_API "\r\n" GET);
    assert_string_equal(wire(0), "CONNECT api.test:80 HTTP/1.1\r\nHost: api.test:80\r\n\r\n" GET);
    harness_end();
}

static void a_server_that_cannot_be_reached_is_explained(void **state UNUSED)
{
    harness_connect(0);
    harness.connect_error = -ECONNREFUSED;
    send_text(GET);
    assert_holds(harness.got.at, "server-failed: the server refused the connection");
    assert_string_equal(harness.reported, "server-failed:refused");
    harness_end();

    harness_connect(0);
    harness.connect_error = -EPERM;
    send_text(GET);
    assert_holds(harness.got.at, "HTTP/1.1 403");
    assert_int_equal(harness.attempts, 1);
    harness_end();
}

/* The server's bytes arrive `piece` at a time, and then it closes. */
static void get_reply(const char *reply, size_t piece)
{
    harness_connect(0);
    reply_with("");
    send_text(GET);
    for (size_t at = 0, len = strlen(reply); at < len; at += piece, harness_run())
        server_send(servers.all.at[0], reply + at, len - at < piece ? len - at : piece);
    close_at(&servers.all.at[0]->fd);
    harness_run();
}

#define FINE "HTTP/1.1 200 OK\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"
#define ONE_BYTE "Content-Length: 1\r\n\r\na"

static void an_odd_reply_is_read_as_clients_read_it(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"\r\nHTTP/1.1 200 OK\nContent-Length:1\n\na", FINE ONE_BYTE},
        {"http/1.0  200\r\n" ONE_BYTE, "HTTP/1.1 200 \r\n" ONE_BYTE},
        {"HTTP/1.1 999 a\rB: c\r\n" ONE_BYTE, "HTTP/1.1 999 a B: c\r\n" ONE_BYTE},
        {FINE "Content-Length: 1, 01\r\n" ONE_BYTE "more", FINE ONE_BYTE},
        {FINE "Transfer-Encoding: identity\r\n" ONE_BYTE, FINE ONE_BYTE},
        {FINE "A : b\r\n\tc \r\n d\r\nB:\r\n e\r\n" ONE_BYTE, FINE "A: b c d\r\nB: e\r\n" ONE_BYTE},
        {FINE " a\r\nA: b\r\nno field\r\n c\r\nB C: d\r\n: e\r\n" ONE_BYTE,
         FINE "A: b\r\n" ONE_BYTE},
        {FINE "A: b\rC: \x01\xe9\r\n" ONE_BYTE, FINE "A: b C:  \xe9\r\n" ONE_BYTE},
        {FINE "Content-Length: 9\r\n" CHUNKED "01 ;a=b\na\n0\nA: b\n\n",
         FINE CHUNKED "1\r\na\r\n0\r\nA: b\r\n\r\n"},
        {FINE "Transfer-Encoding: gzip, Chunked\r\n\r\n1\r\na\r\n0\r\n",
         FINE "Content-Encoding: gzip\r\n" CHUNKED "1\r\na\r\n0\r\n\r\n"},
        {FINE "Content-Length: 18446744073709551617\r\n\r\nab", FINE "Connection: close\r\n\r\nab"},
        {"HTTP/1.1 204 No\r\n" ONE_BYTE, "HTTP/1.1 204 No\r\n\r\n"},
        {FINE "Content-Length: 0\r\n", FINE "Content-Length: 0\r\n\r\n"},
    };

    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        get_reply(cases[i / 2][0], i % 2 ? 1 : 1000);
        assert_string_equal(harness.got.at, cases[i / 2][1]);
        assert_null(harness.reported);
        harness_end();
    }
}

static void a_reply_with_no_clear_end_is_not_passed_on(void **state UNUSED)
{
    static const char *const cases[][3] = {
        {"SSH-2.0", "HTTP/1.1 502", "bad-reply"},
        {"HTTP/1.1 20 OK\r\n\r\n", "HTTP/1.1 502", "bad-reply"},
        {FINE "Content-Length: 2\r\n" ONE_BYTE, "HTTP/1.1 502", "bad-reply"},
        {FINE "Content-Length: -1\r\n\r\n", "HTTP/1.1 502", "bad-reply"},
        {FINE "A: b", "HTTP/1.1 502", "cut"},
        {"", "HTTP/1.1 502", "closed"},
        {FINE CHUNKED "1\r\na\r\nz\r\n", FINE CHUNKED "1\r\na\r\n", "bad-reply"},
        {FINE CHUNKED "2\r\na", FINE CHUNKED "1\r\na\r\n", "cut"},
    };

    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        get_reply(cases[i / 2][0], i % 2 ? 1 : 1000);
        assert_true(text_starts_with(harness.got.at, cases[i / 2][1]));
        assert_null(strstr(harness.got.at, "\r\n0\r\n"));
        assert_string_equal(harness.reported + strlen("server-failed:"), cases[i / 2][2]);
        harness_end();
    }
}

static void a_replys_head_has_limits(void **state UNUSED)
{
    static const struct {
        int fields, width;
        bool passes;
    } cases[] = {{REPLY_FIELDS_MAX, 1, true},
                 {REPLY_FIELDS_MAX + 1, 1, false},
                 {1, REPLY_HEAD_BYTES_MAX - 100, true},
                 {1, REPLY_HEAD_BYTES_MAX, false}};

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *head = xstrdup("HTTP/1.1 204 No\r\n");
        AUTO_FREE char *field = xasprintf("A: %0*d\r\n", cases[i].width, 0);

        for (int added = 0; added < cases[i].fields; added++)
            text_append(&head, field);
        text_append(&head, "\r\n");
        get_reply(head, 20000);
        assert_true(text_starts_with(harness.got.at, cases[i].passes ? head : "HTTP/1.1 502"));
        harness_end();
    }
}

static void an_idle_server_is_given_up_before_its_own_time(void **state UNUSED)
{
    static const struct {
        const char *field;
        unsigned seconds, connections;
    } cases[] = {{"A: b", 3, 1},
                 {"A: b", 4, 2},
                 {"Keep-Alive: timeout=30", 28, 1},
                 {"Keep-Alive: timeout=30", 29, 2},
                 {"Keep-Alive: timeout=1", 0, 2}};

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *reply = xasprintf(FINE "%s\r\n" ONE_BYTE, cases[i].field);

        harness_connect(0);
        reply_with(reply);
        send_text(GET);
        broker.now_s += cases[i].seconds;
        send_text(GET);
        assert_int_equal(count_whole(), 2);
        assert_int_equal(servers.all.count, cases[i].connections);
        harness_end();
    }
}

static void a_slow_head_is_ended_sooner_while_others_wait(void **state UNUSED)
{
    for (int is_crowded = 0; is_crowded < 2; is_crowded++) {
        harness_connect(0);
        send_text("GET /v1" TO_API);
        for (unsigned seconds = 0; seconds <= (is_crowded ? 10 : OPENING_SECONDS); seconds++) {
            assert_null(harness.reported);
            broker.now_s++;
            if (is_crowded)
                intake_make_way();
            loop_tick();
        }
        assert_string_equal(harness.reported, "broker-limit:slow");
        harness_end();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_written_afresh_however_it_is_split),
        cmocka_unit_test(what_is_refused_reaches_no_server_and_is_explained),
        cmocka_unit_test(any_method_in_capitals_passes),
        cmocka_unit_test(a_head_has_limits),
        cmocka_unit_test(pipelined_requests_are_each_judged_and_share_a_server),
        cmocka_unit_test(the_secret_goes_only_over_tls_and_where_it_is_lent),
        cmocka_unit_test(a_request_that_goes_wrong_midway_never_ends_at_its_server),
        cmocka_unit_test(an_edit_ends_the_request_that_it_refuses),
        cmocka_unit_test(a_response_is_framed_for_its_client),
        cmocka_unit_test(only_an_agreed_websocket_becomes_a_tunnel),
        cmocka_unit_test(requests_in_a_proxys_tunnel_are_judged_too),
        cmocka_unit_test(a_server_that_cannot_be_reached_is_explained),
        cmocka_unit_test(an_odd_reply_is_read_as_clients_read_it),
        cmocka_unit_test(a_reply_with_no_clear_end_is_not_passed_on),
        cmocka_unit_test(a_replys_head_has_limits),
        cmocka_unit_test(an_idle_server_is_given_up_before_its_own_time),
        cmocka_unit_test(a_slow_head_is_ended_sooner_while_others_wait),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
