/*
 * Servers for the broker, over socket pairs. They share no code with it, abort on whatever is not
 * well formed, and note each request in one form for both versions of HTTP.
 */
#pragma once

#include <assert.h>
#include <ctype.h>
#include <nghttp2/nghttp2.h>
#include <sys/socket.h>

#include "base/array.h"

struct bytes {
    char *at; /* with a NUL after it, or NULL */
    size_t len;
};

static inline void bytes_add(struct bytes *bytes, const void *more, size_t len)
{
    bytes->at = xreallocarray(bytes->at, bytes->len + len + 1, 1);
    memcpy(bytes->at + bytes->len, more, len);
    bytes->at[bytes->len += len] = '\0';
}

static inline void bytes_free(struct bytes *bytes)
{
    free(bytes->at);
    *bytes = (struct bytes){0};
}

/* Returns whether anything came. At the end of the stream it closes the socket. */
static inline bool bytes_receive(struct bytes *bytes, int *fd)
{
    static char buffer[1 << 16];
    ssize_t len = *fd < 0 ? 0 : recv(*fd, buffer, sizeof(buffer), 0);

    if (len > 0)
        bytes_add(bytes, buffer, (size_t)len);
    else if (len == 0 || errno != EAGAIN)
        close_at(fd);
    return len > 0;
}

/* Fields are lines of "name: value", in lower case and without those for framing. */
struct seen {
    char *method, *host, *path, *fields, *cookies, *trailers;
    struct bytes body;
    bool has_head, is_whole;
};

static inline void seen_free(struct seen *seen)
{
    char *texts[] = {seen->method, seen->host,    seen->path,
                     seen->fields, seen->cookies, seen->trailers};

    for (size_t i = 0; i < COUNT(texts); i++)
        free(texts[i]);
    bytes_free(&seen->body);
    free(seen);
}

static inline void seen_add_field(struct seen *seen, const char *name, const char *value)
{
    AUTO_FREE char *line = xasprintf("%s: %s\n", name, value);

    for (size_t i = 0; name[i]; i++)
        line[i] = (char)tolower((unsigned char)name[i]);
    if (seen->has_head || strcasecmp(name, "cookie") != 0) {
        text_append(seen->has_head ? &seen->trailers : &seen->fields, line);
        return;
    }
    text_append(&seen->cookies, seen->cookies ? "; " : "");
    text_append(&seen->cookies, value);
}

/* All of its head. The caller frees it. */
static inline char *seen_format(const struct seen *seen)
{
    return xasprintf("%s %s %s\n%s%s%s", seen->method, seen->host, seen->path, seen->fields ?: "",
                     seen->cookies ? "cookie: " : "", seen->cookies ?: "");
}

struct server {
    int fd;
    struct bytes got;
    size_t parsed;
    nghttp2_session *session; /* for HTTP/2 */
    struct seen *seen;        /* HTTP/1: the request under way */
    uint64_t left;            /* of its body, or of its chunk */
    enum {
        AT_HEAD,
        AT_BODY,
        AT_SIZE,
        AT_CHUNK,
        AT_CHUNK_END,
        AT_TRAILERS,
        AT_TUNNEL
    } step;
    bool has_framing, upgrades;
};

static struct {
    struct ARRAY(struct server *) all;
    struct ARRAY(struct seen *) seen;
    const char *reply; /* the bytes that answer each request; with NULL, an empty 200 */
    size_t reply_len;
    bool closes; /* after a reply */
} servers;

static inline struct seen *seen_new(void)
{
    struct seen *seen = xcalloc(1, sizeof(*seen));

    ARRAY_ADD(&servers.seen, seen);
    return seen;
}

static inline void server_send(struct server *server, const void *data, size_t len)
{
    (void)send(server->fd, data, len, MSG_NOSIGNAL);
}

/* ---- HTTP/1.1 ---- */

static inline void server_answer(struct server *server)
{
    static const char fine[] = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

    server->seen->is_whole = true;
    server->seen = NULL;
    server->step = server->upgrades && servers.reply ? AT_TUNNEL : AT_HEAD;
    server->has_framing = server->upgrades = false;
    server_send(server, servers.reply ?: fine, servers.reply ? servers.reply_len : strlen(fine));
    if (servers.closes)
        shutdown(server->fd, SHUT_WR);
}

static inline void server_read_request_line(struct server *server, char *line)
{
    const char *method = strsep(&line, " "), *target = strsep(&line, " ");

    assert(*method && target && line && strcmp(line, "HTTP/1.1") == 0);
    if (text_starts_with(target, "http://"))
        target = strchr(target + strlen("http://"), '/');
    assert(target && (*target == '/' || strcmp(method, "CONNECT") == 0 ||
                      (strcmp(method, "OPTIONS") == 0 && strcmp(target, "*") == 0)));
    server->seen = seen_new();
    server->seen->method = xstrdup(method);
    server->seen->path = xstrdup(target);
}

/* Only the broker's own spelling counts as framing. Any other is noted, as a field of its own. */
static inline void server_read_field(struct server *server, char *line)
{
    struct seen *seen = server->seen;
    const char *name = strsep(&line, ":");

    assert(*name && !strpbrk(name, " \t") && line && *line == ' ');
    const char *value = line + 1;
    bool is_length = strcmp(name, "Content-Length") == 0;

    if (is_length || strcmp(name, "Transfer-Encoding") == 0) {
        assert(!seen->has_head && !server->has_framing);
        assert(is_length ? parse_number(value, UINT64_MAX, &server->left) == 0
                         : strcmp(value, "chunked") == 0);
        server->has_framing = true;
        server->left = is_length ? server->left : UINT64_MAX;
    } else if (strcmp(name, "Host") == 0) {
        assert(!seen->host);
        seen->host = xstrdup(value);
    } else if (strcmp(name, "Connection") == 0 || strcmp(name, "Upgrade") == 0) {
        assert(strcmp(value, *name == 'C' ? "Upgrade" : "websocket") == 0);
        server->upgrades = true;
    } else {
        seen_add_field(seen, name, value);
    }
}

static inline void server_read_line(struct server *server, char *line)
{
    char *end = NULL;

    if (!server->seen) {
        server_read_request_line(server, line);
    } else if (server->step == AT_SIZE) {
        server->left = strtoull(line, &end, 16);
        assert(isxdigit((unsigned char)*line) && !*end);
        server->step = server->left ? AT_CHUNK : AT_TRAILERS;
    } else if (server->step == AT_CHUNK_END) {
        assert(!*line);
        server->step = AT_SIZE;
    } else if (*line) {
        server_read_field(server, line);
    } else {
        assert(server->seen->host);
        server->seen->has_head = true;
        if (server->left)
            server->step = server->left == UINT64_MAX ? AT_SIZE : AT_BODY;
        else
            server_answer(server);
    }
}

static inline void server_read_http1(struct server *server)
{
    while (server->parsed < server->got.len && server->step != AT_TUNNEL) {
        const char *at = server->got.at + server->parsed;
        size_t len = server->got.len - server->parsed;

        if (server->step == AT_BODY || server->step == AT_CHUNK) {
            len = len < server->left ? len : server->left;
            assert(server->seen);
            bytes_add(&server->seen->body, at, len);
            server->parsed += len;
            server->left -= len;
            if (!server->left && server->step == AT_BODY)
                server_answer(server);
            else if (!server->left)
                server->step = AT_CHUNK_END;
            continue;
        }
        const char *end = memmem(at, len, "\r\n", 2);

        if (!end)
            return;
        AUTO_FREE char *line = must(strndup(at, (size_t)(end - at)));

        assert(strcspn(line, "\r\n") == (size_t)(end - at));
        server->parsed += strlen(line) + 2;
        server_read_line(server, line);
    }
}

/* ---- HTTP/2 ---- */

static inline int server_on_begin(nghttp2_session *session, const nghttp2_frame *frame,
                                  void *arg UNUSED)
{
    if (frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, seen_new());
    return 0;
}

static inline int server_on_header(nghttp2_session *session, const nghttp2_frame *frame,
                                   const uint8_t *name_bytes, size_t name_len UNUSED,
                                   const uint8_t *value_bytes, size_t value_len UNUSED,
                                   uint8_t flags UNUSED, void *arg UNUSED)
{
    struct seen *seen = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    const char *name = (const char *)name_bytes, *value = (const char *)value_bytes;

    if (strcmp(name, ":method") == 0)
        seen->method = xstrdup(value);
    else if (strcmp(name, ":authority") == 0)
        seen->host = xstrdup(value);
    else if (strcmp(name, ":path") == 0)
        seen->path = xstrdup(value);
    else if (strcmp(name, ":scheme") != 0 && strcmp(name, "content-length") != 0)
        seen_add_field(seen, name, value);
    return 0;
}

static inline int server_on_chunk(nghttp2_session *session, uint8_t flags UNUSED, int32_t stream,
                                  const uint8_t *data, size_t len, void *arg UNUSED)
{
    struct seen *seen = nghttp2_session_get_stream_user_data(session, stream);

    bytes_add(&seen->body, data, len);
    return 0;
}

static inline int server_on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *arg)
{
    nghttp2_nv status = {(uint8_t *)":status", (uint8_t *)"200", 7, 3, 0};
    struct seen *seen = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);

    if (!seen || frame->hd.type > NGHTTP2_HEADERS)
        return 0;
    seen->has_head = true;
    seen->is_whole = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (seen->is_whole && servers.reply)
        server_send(arg, servers.reply, servers.reply_len);
    else if (seen->is_whole)
        nghttp2_submit_response(session, frame->hd.stream_id, &status, 1, NULL);
    return 0;
}

/* A scripted reply goes past the session, which may then be surprised by what follows. */
static inline int server_on_invalid(nghttp2_session *session UNUSED,
                                    const nghttp2_frame *frame UNUSED, int code, void *arg UNUSED)
{
    if (!servers.reply)
        fprintf(stderr, "the server refuses a frame: %s\n", nghttp2_strerror(code));
    assert(servers.reply);
    return 0;
}

static inline void server_write_http2(struct server *server)
{
    const uint8_t *data = NULL;

    for (ssize_t len; (len = nghttp2_session_mem_send(server->session, &data)) > 0;)
        server_send(server, data, (size_t)len);
}

static inline void server_read_http2(struct server *server)
{
    nghttp2_session_callbacks *on = NULL;

    if (!server->session) {
        nghttp2_session_callbacks_new(&on);
        nghttp2_session_callbacks_set_on_begin_headers_callback(on, server_on_begin);
        nghttp2_session_callbacks_set_on_header_callback(on, server_on_header);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(on, server_on_chunk);
        nghttp2_session_callbacks_set_on_frame_recv_callback(on, server_on_frame);
        nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(on, server_on_invalid);
        nghttp2_session_server_new(&server->session, on, server);
        nghttp2_session_callbacks_del(on);
        nghttp2_submit_settings(server->session, 0, NULL, 0);
        server_write_http2(server);
    }
    ssize_t used =
        nghttp2_session_mem_recv(server->session, (const uint8_t *)server->got.at + server->parsed,
                                 server->got.len - server->parsed);

    assert(used >= 0 || servers.reply);
    server->parsed = server->got.len;
    server_write_http2(server);
}

/* ---- All of them ---- */

/* Returns the broker's end of a connection to a new one. */
static inline int servers_add(void)
{
    struct server *server = xcalloc(1, sizeof(*server));
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
        abort();
    server->fd = ends[0];
    ARRAY_ADD(&servers.all, server);
    return ends[1];
}

/* Returns whether any had something to read. */
static inline bool servers_serve(void)
{
    bool has_read = false;

    ARRAY_EACH (at, &servers.all) {
        struct server *server = *at;

        if (!bytes_receive(&server->got, &server->fd))
            continue;
        has_read = true;
        if (server->session ||
            (!server->seen && server->step == AT_HEAD &&
             text_starts_with(server->got.at + server->parsed, NGHTTP2_CLIENT_MAGIC)))
            server_read_http2(server);
        else
            server_read_http1(server);
    }
    return has_read;
}

static inline void servers_free(void)
{
    ARRAY_EACH (server, &servers.all) {
        close_at(&(*server)->fd);
        bytes_free(&(*server)->got);
        nghttp2_session_del((*server)->session);
        free(*server);
    }
    ARRAY_EACH (seen, &servers.seen)
        seen_free(*seen);
    free(servers.all.at);
    free(servers.seen.at);
    memset(&servers, 0, sizeof(servers));
}
