#include "broker/http1_write.h"

#include <inttypes.h>

/* A head and the start of its body go into one record of TLS. */
#define SCRATCH_BYTES (2 * HEAD_BYTES_MAX)
#define JOINED_BYTES_MAX 4096

static struct {
    struct conn *conn;
    size_t len;
    char text[SCRATCH_BYTES];
} scratch;

void http1_write_out(void)
{
    if (scratch.len > 0)
        conn_write(scratch.conn, scratch.text, scratch.len);
    scratch.len = 0;
}

static void put(struct conn *conn, const char *data, size_t len)
{
    if (scratch.conn != conn || scratch.len + len > sizeof(scratch.text))
        http1_write_out();
    scratch.conn = conn;
    if (len > sizeof(scratch.text)) {
        conn_write(conn, data, len);
        return;
    }
    memcpy(scratch.text + scratch.len, data, len);
    scratch.len += len;
}

static void put_text(struct conn *conn, const char *text)
{
    put(conn, text, strlen(text));
}

static void put_number(struct conn *conn, uint64_t number, unsigned base)
{
    char digits[20], *start = digits + sizeof(digits);

    do
        *--start = "0123456789abcdef"[number % base];
    while (number /= base);
    put(conn, start, (size_t)(digits + sizeof(digits) - start));
}

static void put_field(struct conn *conn, const struct head *head, const struct field *field)
{
    put(conn, field_name(head, field), field->name_len);
    put_text(conn, ": ");
    if (field->swapped)
        put_text(conn, field->swapped);
    else
        put(conn, field_value(head, field), field->value_len);
}

/* HTTP/2 sends cookies one by one, and HTTP/1 takes them only as one field. */
static void put_fields(struct conn *conn, const struct head *head)
{
    bool has_cookie = false;

    ARRAY_EACH (field, &head->fields) {
        if (field_is_sent(field) && field->kind != FIELD_COOKIE) {
            put_field(conn, head, field);
            put_text(conn, "\r\n");
        }
    }
    ARRAY_EACH (field, &head->fields) {
        if (field_is_sent(field) && field->kind == FIELD_COOKIE) {
            put_text(conn, has_cookie ? "; " : "Cookie: ");
            put_text(conn, field_value(head, field));
            has_cookie = true;
        }
    }
    put_text(conn, has_cookie ? "\r\n" : "");
}

static void put_framing(struct side *side, const struct head *head)
{
    if (head->upgrades)
        put_text(side->conn, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    if (side->is_chunked)
        put_text(side->conn, "Transfer-Encoding: chunked\r\n");
    if (head->has_length) {
        put_text(side->conn, "Content-Length: ");
        put_number(side->conn, head->length, 10);
        put_text(side->conn, "\r\n");
    }
    put_text(side->conn, "\r\n");
    conn_touch(side->conn);
}

void http1_write_request(struct side *side)
{
    const struct exchange *exchange = side->exchange;
    const struct head *head = &side->peer->head;
    struct conn *conn = side->conn;
    char buffer[AUTHORITY_SIZE];
    const char *authority = exchange_authority(exchange, conn->client, buffer);

    put_text(conn, exchange_method(exchange));
    put_text(conn, conn->client->is_to_proxy && exchange->path ? " http://" : " ");
    put_text(conn, conn->client->is_to_proxy ? authority : "");
    put_text(conn, exchange->path && exchange->path[0] != '/' ? "/" : "");
    put_text(conn, exchange->path ?: "");
    put_text(conn, " HTTP/1.1\r\nHost: ");
    put_text(conn, authority);
    put_text(conn, "\r\n");
    put_fields(conn, head);
    side->is_chunked = head->has_body && !head->has_length;
    put_framing(side, head);
}

void http1_write_response(struct side *side, bool is_old, bool closes)
{
    const struct head *head = &side->peer->head;
    struct conn *conn = side->conn;
    bool could_have_body = head->status >= 200 && head->status != 204 && head->status != 304 &&
                           strcmp(exchange_method(side->exchange), "HEAD") != 0 &&
                           (side->exchange->path || head->status >= 300);

    put_text(conn, "HTTP/1.1 ");
    put_number(conn, head->status, 10);
    put_text(conn, " ");
    put_text(conn, head->text ? head->text + head->target_at : "");
    put_text(conn, "\r\n");
    put_fields(conn, head);
    if (could_have_body && !head->has_body && !head->has_length)
        put_text(conn, "Content-Length: 0\r\n");
    put_text(conn, closes ? "Connection: close\r\n" : is_old ? "Connection: keep-alive\r\n" : "");
    side->is_chunked = could_have_body && head->has_body && !head->has_length && !is_old;
    put_framing(side, head);
}

void http1_write_data(struct side *side, const char *data, size_t len)
{
    struct conn *conn = side->conn;

    if (len == 0)
        return;
    if (side->is_chunked) {
        put_number(conn, len, 16);
        put_text(conn, "\r\n");
    }
    if (len > JOINED_BYTES_MAX) {
        http1_write_out();
        conn_write(conn, data, len);
    } else {
        put(conn, data, len);
    }
    put_text(conn, side->is_chunked ? "\r\n" : "");
    conn_touch(conn);
}

void http1_write_end(struct side *side)
{
    if (side->is_chunked) {
        put_text(side->conn, "0\r\n");
        put_fields(side->conn, &side->peer->trailers);
        put_text(side->conn, "\r\n");
    }
    http1_write_out();
    side->is_sent = true;
}
