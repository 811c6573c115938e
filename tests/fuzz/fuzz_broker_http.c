/*
 * What a client sends the broker, in either version of HTTP. The first byte is a mode, and
 * the second says how the bytes are split. What follows REPLY_MARK is a server's answer to each
 * request.
 *
 * A server reads just the requests that the gate let by, each of them allowed by a plain reading of
 * the policy. The secret goes only where it is lent. How the bytes are split makes no difference.
 */
#include "tests/fuzz/credential_names.h"
#include "tests/unit/broker/harness.h"

#define REPLY_MARK "\n--reply--\n"
#define INPUT_MAX 1024 /* too short for more streams than a connection may have */
#define PIECES_MAX 8

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct outcome {
    char *judged;
    struct bytes whole; /* the requests that reached a server to their end */
};

static void outcome_free(struct outcome *outcome)
{
    free(outcome->judged);
    bytes_free(&outcome->whole);
}

static bool is_host(const struct seen *seen, const char *name)
{
    return text_starts_with(seen->host, name) &&
           (!seen->host[strlen(name)] || strcmp(seen->host + strlen(name), ":80") == 0);
}

/* The path as a server routes it: decoded, without dot segments, and with a slash at its end. */
static char *route_of(const char *path)
{
    char *route = xcalloc(strlen(path) + 2, 1), *end = route;

    for (; *path && *path != '?'; path++) {
        bool is_encoded =
            *path == '%' && isxdigit((unsigned char)path[1]) && isxdigit((unsigned char)path[2]);

        *end++ = (char)(is_encoded ? strtol((char[]){path[1], path[2], 0}, NULL, 16) : *path);
        path += is_encoded ? 2 : 0;
    }
    *end = '/';
    for (char *odd; (odd = strchr(route, '\\'));)
        *odd = '/';
    for (char *at = route, *before; *at;) {
        size_t len = text_starts_with(at, "//") ? 1 : text_starts_with(at, "/./") ? 2 : 0;

        if (text_starts_with(at, "/../") && (before = memrchr(route, '/', (size_t)(at - route)))) {
            len = (size_t)(at + 3 - before);
            at = before;
        }
        memmove(at, at + len, strlen(at + len) + 1);
        at += len == 0;
    }
    return route;
}

static void check_rules(const struct seen *seen, const char *route)
{
    if (is_host(seen, "api.test")) {
        assert(text_starts_with(route, "/v1/") || text_starts_with(route, "/v1.git/"));
        assert(strncasecmp(route, "/v1/admin/", strlen("/v1/admin/")) != 0);
        assert(!strstr(route, "/../"));
        assert(!seen->cookies || servers.reply);
        return;
    }
    assert(is_host(seen, "docs.test"));
    if (!text_ends_with(route, "/git-upload-pack/") && !text_ends_with(route, "/objects/batch/") &&
        !strstr(route, "/-/npm/v1/security/"))
        assert(seen->body.len == 0 && strstr("GET HEAD OPTIONS", seen->method));
}

static void check_fields(const char *fields, bool is_lent)
{
    static const char *const framing[] = {"host",       "content-length", "transfer-encoding",
                                          "connection", "upgrade",        "keep-alive"};
    AUTO_FREE char *copy = xstrdup(fields ?: "");

    for (char *rest = copy, *value; *(value = strsep(&rest, "\n"));) {
        const char *name = strsep(&value, ":");

        for (size_t i = 0; i < COUNT(framing); i++)
            assert(!field_is_called(name, framing[i]));
        assert(!strstr(value, SECRET) || (is_lent && may_hold_secret(name)));
    }
}

static void check(const struct seen *seen, struct outcome *outcome)
{
    AUTO_FREE char *head = seen_format(seen);
    AUTO_FREE char *route = route_of(seen->path);
    bool has_passed = false;

    if (strcmp(seen->method, "CONNECT") == 0) {
        assert(is_host(seen, "api.test") || is_host(seen, "docs.test"));
        assert((harness.mode & MODE_PROXY) && !strstr(head, SECRET));
        return;
    }
    ARRAY_EACH (passed, &harness.passed)
        has_passed |= strcmp(*passed, head) == 0;
    assert(has_passed);
    check_rules(seen, route);
    check_fields(seen->fields, (harness.mode & (MODE_TLS | MODE_PROXY)) == MODE_TLS &&
                                   is_host(seen, "api.test") &&
                                   text_starts_with(route, "/v1/keyed"));
    check_fields(seen->trailers, false);
    assert(!strstr(seen->path, SECRET) && !strstr(seen->cookies ?: "", SECRET) &&
           !memmem(seen->body.at ?: "", seen->body.len, SECRET, strlen(SECRET)));
    if (!seen->is_whole)
        return;
    bytes_add(&outcome->whole, head, strlen(head));
    bytes_add(&outcome->whole, seen->body.at ?: "", seen->body.len);
    bytes_add(&outcome->whole, seen->trailers ?: "", strlen(seen->trailers ?: ""));
}

static struct outcome converse(unsigned mode, const char *text, size_t len, size_t piece)
{
    const char *mark = memmem(text, len, REPLY_MARK, strlen(REPLY_MARK));
    struct outcome outcome = {0};

    harness_connect(mode);
    if (mark) {
        servers.reply = mark + strlen(REPLY_MARK);
        servers.reply_len = (size_t)(text + len - servers.reply);
    }
    harness_send(text, mark ? (size_t)(mark - text) : len, piece);
    bytes_add(&outcome.whole, "", 0);
    ARRAY_EACH (seen, &servers.seen)
        if ((*seen)->has_head)
            check(*seen, &outcome);
    assert(!memmem(harness.got.at ?: "", harness.got.len, SECRET, strlen(SECRET)));
    outcome.judged = xstrdup(harness.judged ?: "");
    harness_end();
    return outcome;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 3 || size > INPUT_MAX || memmem(data, size, SECRET, strlen(SECRET)))
        return -1;
    unsigned mode = data[0] & (MODE_TLS | MODE_HTTP2 | MODE_PROXY);
    const char *text = (const char *)data + 2;
    size_t len = size - 2;
    AUTO(outcome_free) struct outcome at_once = converse(mode, text, len, len);

    /* A server that answers out of turn makes it matter what the broker had read by then. */
    if (memmem(text, len, REPLY_MARK, strlen(REPLY_MARK)))
        return 0;
    AUTO(outcome_free)
    struct outcome split = converse(mode, text, len, len / PIECES_MAX + 1 + data[1] % len);

    /* In HTTP/2, an error or a reset also ends the requests before it that are still unanswered. */
    if (memmem(text, len, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN)) {
        assert(text_starts_with(at_once.judged, split.judged) ||
               text_starts_with(split.judged, at_once.judged));
        return 0;
    }
    assert(strcmp(at_once.judged, split.judged) == 0);
    assert(at_once.whole.len == split.whole.len &&
           memcmp(at_once.whole.at, split.whole.at, split.whole.len) == 0);
    return 0;
}
