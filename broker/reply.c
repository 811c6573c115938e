#include "broker/reply.h"

#include <ctype.h>
#include <sys/param.h>

#define VERSION_MARK "HTTP/"
#define CODING "Content-Encoding"

struct line {
    const char *at, *end; /* without its line break */
};

void reply_clear(struct reply *reply)
{
    queue_free(&reply->line);
    *reply = (struct reply){0};
}

static void skip_blanks(struct line *line)
{
    while (line->at < line->end && isblank((unsigned char)*line->at))
        line->at++;
}

/* False if it has no digit, or too many. */
static bool take_number(struct line *line, unsigned base, uint64_t *number)
{
    const char *start = line->at;

    for (*number = 0; line->at < line->end; line->at++) {
        int c = (unsigned char)*line->at;

        if (!(base == 16 ? isxdigit(c) : isdigit(c)))
            break;
        if (*number > INT64_MAX / base)
            return false;
        *number = *number * base + (unsigned)(isdigit(c) ? c - '0' : tolower(c) - 'a' + 10);
    }
    return line->at > start && *number <= INT64_MAX;
}

/* ---- The head ---- */

/* So that a server of another protocol is not waited for. */
static bool may_be_status(const char *at, size_t len)
{
    return *at == '\r' || *at == '\n' ||
           strncasecmp(at, VERSION_MARK, MIN(len, strlen(VERSION_MARK))) == 0;
}

static bool read_status(struct reply *reply, struct head *head, struct line line)
{
    uint64_t status = 0;

    if ((size_t)(line.end - line.at) < strlen(VERSION_MARK "1 200") ||
        strncasecmp(line.at, VERSION_MARK, strlen(VERSION_MARK)) != 0)
        return false;
    reply->keeps_open = memcmp(line.at + strlen(VERSION_MARK), "1.1", 3) == 0;
    while (line.at < line.end && !isblank((unsigned char)*line.at))
        line.at++;
    skip_blanks(&line);
    if (!take_number(&line, 10, &status) || status < 100 || status > 999)
        return false;
    skip_blanks(&line);
    head->status = (unsigned)status;
    reply->step = REPLY_AT_FIELDS;
    return head_set_phrase(head, line.at, (size_t)(line.end - line.at));
}

/* A line that is no field is left out, as clients leave it out. */
static bool read_field(struct reply *reply, struct head *head, struct line line)
{
    const char *colon = memchr(line.at, ':', (size_t)(line.end - line.at)), *name_end = colon;
    size_t count = head->fields.count;

    if (isblank((unsigned char)*line.at)) {
        skip_blanks(&line);
        return !reply->may_fold || head_fold(head, line.at, (size_t)(line.end - line.at));
    }
    while (colon && name_end > line.at && isblank((unsigned char)name_end[-1]))
        name_end--;
    bool fits = !colon || head_add_mended(head, line.at, (size_t)(name_end - line.at), colon + 1,
                                          (size_t)(line.end - colon - 1));

    reply->may_fold = head->fields.count > count;
    return fits;
}

/* Each may be a list, and all that they give must agree (RFC 9112, section 6.3). */
static bool read_length(struct head *head, const struct field *field)
{
    struct line line = {field_value(head, field), field_value(head, field) + field->value_len};

    for (uint64_t length = 0;; line.at++) {
        skip_blanks(&line);
        line.at += *line.at == '+';
        const char *digits = line.at;

        /* One that no body can reach says only that it ends with the connection. */
        if (!take_number(&line, 10, &length))
            return line.at > digits;
        if (head->has_length && length != head->length)
            return false;
        head->has_length = true;
        head->length = length;
        if (!(line.at = strchr(line.at, ',')))
            return true;
    }
}

/* Any coding but chunks stays on the body, and so is named as the content's. */
static bool read_codings(struct head *head, const char *list, bool *is_chunked)
{
    AUTO_FREE char *copy = xstrdup(list);

    for (char *rest = copy; rest;) {
        const char *coding = strsep(&rest, ", \t");

        if (strcasecmp(coding, "chunked") == 0)
            *is_chunked = true;
        else if (*coding && strcasecmp(coding, "identity") != 0 &&
                 !head_add_mended(head, CODING, strlen(CODING), coding, strlen(coding)))
            return false;
    }
    return true;
}

static void read_connection(struct reply *reply, const struct head *head)
{
    bool closes = false;

    ARRAY_EACH (field, &head->fields) {
        const char *value = field_value(head, field);
        const char *timeout = field->kind == FIELD_KEEP_ALIVE ? strstr(value, "timeout=") : NULL;

        if (timeout)
            reply->idle_seconds = (unsigned)strtoul(timeout + strlen("timeout="), NULL, 10);
        if (field->kind != FIELD_CONNECTION)
            continue;
        closes |= list_has(value, "close");
        reply->keeps_open |= list_has(value, "keep-alive");
    }
    reply->keeps_open &= !closes;
}

static bool read_framing(struct reply *reply, struct head *head)
{
    unsigned status = head->status;
    bool is_chunked = false, has_one_length = true;

    for (size_t i = 0, count = head->fields.count; i < count; i++) {
        const struct field *field = &head->fields.at[i];

        if (field->kind == FIELD_LENGTH)
            has_one_length &= read_length(head, field);
        else if (field->kind == FIELD_ENCODING &&
                 !read_codings(head, field_value(head, field), &is_chunked))
            return false;
    }
    read_connection(reply, head);
    head_withhold_hops(head);
    head->upgrades = status == 101;
    reply->switches = head->upgrades || (reply->is_for_connect && status / 100 == 2);
    /* What the server meant to be the end is in doubt, and so is all that follows. */
    reply->keeps_open &= has_one_length && !(is_chunked && head->has_length);
    head->has_length &=
        has_one_length && !is_chunked && status >= 200 && status != 204 && !reply->switches;
    head->has_body = status >= 200 && status != 204 && status != 304 && !reply->switches &&
                     !reply->is_for_head && (!head->has_length || head->length > 0);
    head->ends_with_close = head->has_body && !is_chunked && !head->has_length;
    reply->keeps_open &= !head->ends_with_close;
    reply->left = head->length;
    reply->step = status < 200 && !reply->switches ? REPLY_AT_STATUS
                  : !head->has_body                ? REPLY_AT_END
                  : is_chunked                     ? REPLY_AT_SIZE
                  : head->has_length               ? REPLY_AT_BODY
                                                   : REPLY_AT_REST;
    return has_one_length || !head->ends_with_close;
}

/* ---- Lines and data ---- */

static enum reply_event read_line(struct reply *reply, struct head *head, struct line line)
{
    bool is_sound = true;

    while (line.end > line.at && line.end[-1] == '\r')
        line.end--;
    bool is_empty = line.at == line.end;

    if (reply->step == REPLY_AT_STATUS) {
        is_sound = is_empty || read_status(reply, head, line);
    } else if (reply->step == REPLY_AT_CHUNK_END) {
        reply->step = REPLY_AT_SIZE;
    } else if (reply->step == REPLY_AT_SIZE && !is_empty) {
        skip_blanks(&line);
        is_sound = take_number(&line, 16, &reply->left);
        reply->step = reply->left > 0 ? REPLY_AT_CHUNK : REPLY_AT_TRAILERS;
    } else if (!is_empty) {
        is_sound = read_field(reply, head, line);
    } else if (reply->step == REPLY_AT_FIELDS) {
        reply->line_bytes = 0;
        reply->may_fold = false;
        return read_framing(reply, head) ? REPLY_HAS_HEAD : REPLY_IS_BAD;
    } else if (reply->step == REPLY_AT_TRAILERS) {
        reply->step = REPLY_AT_END;
    }
    return is_sound ? REPLY_WANTS_MORE : REPLY_IS_BAD;
}

static enum reply_event take_line(struct reply *reply, struct head *head, struct reply_input *input)
{
    const char *at = input->at, *end = memchr(at, '\n', input->len);
    size_t len = end ? (size_t)(end + 1 - at) : input->len;

    input->at += len;
    input->len -= len;
    reply->line_bytes += len;
    if (reply->line_bytes > REPLY_HEAD_BYTES_MAX ||
        (reply->step == REPLY_AT_STATUS && reply->line.len == 0 && !may_be_status(at, len)))
        return REPLY_IS_BAD;
    if (end && reply->line.len == 0)
        return read_line(reply, head, (struct line){at, end});
    queue_add(&reply->line, at, len);
    if (!end)
        return REPLY_WANTS_MORE;
    AUTO(queue_free) struct queue whole = queue_take(&reply->line);

    return read_line(reply, head, (struct line){whole.room, whole.room + whole.len - 1});
}

static enum reply_event take_data(struct reply *reply, struct reply_input *input)
{
    input->data_len = reply->step == REPLY_AT_REST ? input->len : MIN(input->len, reply->left);
    input->at += input->data_len;
    input->len -= input->data_len;
    reply->line_bytes = 0;
    if (reply->step != REPLY_AT_REST && (reply->left -= input->data_len) == 0)
        reply->step = reply->step == REPLY_AT_CHUNK ? REPLY_AT_CHUNK_END : REPLY_AT_END;
    return REPLY_HAS_DATA;
}

enum reply_event reply_read(struct reply *reply, struct head *head, struct reply_input *input)
{
    enum reply_event event = REPLY_WANTS_MORE;

    head->is_reply = true;
    while (event == REPLY_WANTS_MORE && reply->step != REPLY_AT_END && input->len > 0)
        event = reply->step == REPLY_AT_BODY || reply->step == REPLY_AT_REST ||
                        reply->step == REPLY_AT_CHUNK
                    ? take_data(reply, input)
                    : take_line(reply, head, input);
    return event == REPLY_WANTS_MORE && reply->step == REPLY_AT_END ? REPLY_HAS_ENDED : event;
}
