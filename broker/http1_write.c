#include "broker/http1_write.h"

static void put_number(struct conn *conn, uint64_t number, unsigned base, const char *after)
{
    char digits[NUMBER_SIZE];

    conn_print(conn, number_text(number, base, digits));
    conn_print(conn, after);
}

/* HTTP/2 sends cookies one by one, and HTTP/1 takes them only as one field. */
static void put_fields(struct conn *conn, const struct head *head)
{
    bool has_cookie = false;

    ARRAY_EACH (field, &head->fields) {
        if (field_is_sent(field) && field->kind != FIELD_COOKIE) {
            conn_write(conn, field_name(head, field), field->name_len);
            conn_print(conn, ": ");
            conn_write(conn, field_text(head, field),
                       field->swapped ? strlen(field->swapped) : field->value_len);
            conn_print(conn, "\r\n");
        }
    }
    ARRAY_EACH (field, &head->fields) {
        if (field_is_sent(field) && field->kind == FIELD_COOKIE) {
            conn_print(conn, has_cookie ? "; " : "Cookie: ");
            conn_print(conn, field_text(head, field));
            has_cookie = true;
        }
    }
    conn_print(conn, has_cookie ? "\r\n" : "");
}

static void put_framing(struct side *side, const struct head *head)
{
    if (head->upgrades)
        conn_print(side->conn, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    if (side->is_chunked)
        conn_print(side->conn, "Transfer-Encoding: chunked\r\n");
    if (head->has_length) {
        conn_print(side->conn, "Content-Length: ");
        put_number(side->conn, head->length, 10, "\r\n");
    }
    conn_print(side->conn, "\r\n");
}

/* HTTP/2 needs no length to say that there is none, and servers of HTTP/1 do (RFC 9110, 8.6). */
static bool expects_body(const char *method)
{
    return strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0 &&
           strcmp(method, "OPTIONS") != 0 && strcmp(method, "DELETE") != 0;
}

void http1_write_request(struct side *side)
{
    const struct exchange *exchange = side->exchange;
    const struct head *head = &side->peer->head;
    struct conn *conn = side->conn;
    char buffer[AUTHORITY_SIZE];
    const char *authority = exchange_authority(exchange, conn->client, buffer);

    conn_print(conn, exchange_method(exchange));
    conn_print(conn, conn->client->is_to_proxy && exchange->path ? " http://" : " ");
    conn_print(conn, conn->client->is_to_proxy ? authority : "");
    conn_print(conn, exchange_root(exchange));
    conn_print(conn, exchange->path ?: "");
    conn_print(conn, " HTTP/1.1\r\nHost: ");
    conn_print(conn, authority);
    conn_print(conn, "\r\n");
    put_fields(conn, head);
    if (conn->client->speaks_http2 && !head->has_body && !head->has_length &&
        expects_body(exchange_method(exchange)))
        conn_print(conn, "Content-Length: 0\r\n");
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

    conn_print(conn, "HTTP/1.1 ");
    put_number(conn, head->status, 10, " ");
    conn_print(conn, head->text ? head->text + head->target_at : "");
    conn_print(conn, "\r\n");
    put_fields(conn, head);
    if (could_have_body && !head->has_body && !head->has_length)
        conn_print(conn, "Content-Length: 0\r\n");
    conn_print(conn, closes ? "Connection: close\r\n" : is_old ? "Connection: keep-alive\r\n" : "");
    side->is_chunked =
        could_have_body && head->has_body && !head->has_length && !is_old && !head->ends_with_close;
    put_framing(side, head);
}

void http1_write_data(struct side *side, const char *data, size_t len)
{
    struct conn *conn = side->conn;

    if (len == 0)
        return;
    if (side->is_chunked)
        put_number(conn, len, 16, "\r\n");
    conn_write(conn, data, len);
    conn_print(conn, side->is_chunked ? "\r\n" : "");
}

void http1_write_end(struct side *side)
{
    if (side->is_chunked) {
        conn_print(side->conn, "0\r\n");
        put_fields(side->conn, side->peer->ending);
        conn_print(side->conn, "\r\n");
    }
    side->is_sent = true;
}
