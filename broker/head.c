#include "broker/head.h"

#include <ctype.h>
#include <fnmatch.h>
#include <nghttp2/nghttp2.h>

#define FIELDS_AT_ONCE 16
#define KNOWN(name, kind) {name, sizeof(name) - 1, kind}

static const struct {
    const char *name;
    size_t len;
    enum field_kind kind;
} known[] = {
    KNOWN("host", FIELD_HOST),
    KNOWN("content-length", FIELD_LENGTH),
    KNOWN("content-type", FIELD_CONTENT_TYPE),
    KNOWN("transfer-encoding", FIELD_ENCODING),
    KNOWN("connection", FIELD_CONNECTION),
    KNOWN("upgrade", FIELD_UPGRADE),
    KNOWN("keep-alive", FIELD_KEEP_ALIVE),
    KNOWN("proxy-connection", FIELD_DROPPED),
    KNOWN("http2-settings", FIELD_DROPPED),
    KNOWN("alt-svc", FIELD_DROPPED), /* it leads to QUIC, which is refused */
    KNOWN("te", FIELD_TE),
    KNOWN("cookie", FIELD_COOKIE),
    KNOWN("proxy-authorization", FIELD_PROXY_LOGIN),
    KNOWN("set-cookie", FIELD_SET_COOKIE),
    KNOWN("content-encoding", FIELD_CONTENT_CODING),
    KNOWN("content-md5", FIELD_DIGEST),
    KNOWN("content-digest", FIELD_DIGEST),
    KNOWN("repr-digest", FIELD_DIGEST),
    KNOWN("digest", FIELD_DIGEST),
    KNOWN("accept-encoding", FIELD_ACCEPT_CODING),
    KNOWN("accept-charset", FIELD_ACCEPT_CHARSET),
    KNOWN("range", FIELD_RANGE),
    KNOWN("content-range", FIELD_CONTENT_RANGE),
    KNOWN("expect", FIELD_EXPECT),
    KNOWN("sec-websocket-protocol", FIELD_SUBPROTOCOLS),
    KNOWN("authorization", FIELD_AUTHORIZATION),
    KNOWN("x-api-key", FIELD_CREDENTIAL),
    KNOWN("api-key", FIELD_CREDENTIAL),
    KNOWN("apikey", FIELD_CREDENTIAL),
    KNOWN("x-apikey", FIELD_CREDENTIAL),
    KNOWN("x-api-token", FIELD_CREDENTIAL),
    KNOWN("x-goog-api-key", FIELD_CREDENTIAL),
    KNOWN("private-token", FIELD_CREDENTIAL),
    KNOWN("deploy-token", FIELD_CREDENTIAL),
    KNOWN("job-token", FIELD_CREDENTIAL),
    KNOWN("ocp-apim-subscription-key", FIELD_CREDENTIAL),
    KNOWN("x-nuget-apikey", FIELD_CREDENTIAL),
    KNOWN("x-auth-token", FIELD_CREDENTIAL),
    KNOWN("x-access-token", FIELD_CREDENTIAL),
    KNOWN("x-vault-token", FIELD_CREDENTIAL),
    KNOWN("x-jfrog-art-api", FIELD_CREDENTIAL),
    KNOWN("dd-api-key", FIELD_CREDENTIAL),
    KNOWN("circle-token", FIELD_CREDENTIAL),
    KNOWN("xi-api-key", FIELD_CREDENTIAL),
    KNOWN("x-subscription-token", FIELD_CREDENTIAL),
    KNOWN("x-http-method-override", FIELD_METHOD_OVERRIDE),
    KNOWN("x-http-method", FIELD_METHOD_OVERRIDE),
    KNOWN("x-method-override", FIELD_METHOD_OVERRIDE),
    KNOWN("x-original-url", FIELD_PATH_OVERRIDE),
    KNOWN("x-rewrite-url", FIELD_PATH_OVERRIDE),
};

bool field_is_called(const char *name, const char *wanted)
{
    for (; *name && *wanted; name++, wanted++)
        if ((*name == '_' ? '-' : tolower(*name)) != (*wanted == '_' ? '-' : tolower(*wanted)))
            return false;
    return *name == *wanted;
}

bool field_is_standard(const char *name)
{
    /* clang-format off */
    static const char *const patterns[] = {
        "accept", "accept-*", "content-*", "if-*", "sec-*", "user-agent", "origin", "referer",
        "cache-control", "pragma", "priority", "dnt", "transfer-encoding", "traceparent",
        "git-protocol", "upgrade-insecure-requests", "x-requested-with", "x-[cx]srf*token",
    };
    /* clang-format on */

    for (size_t i = 0; i < COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

bool head_is_standard(const struct head *head)
{
    ARRAY_EACH (field, &head->fields)
        if (field->kind == FIELD_PLAIN && field_is_sent(field) &&
            !field_is_standard(field_name(head, field)))
            return false;
    return true;
}

void head_clear(struct head *head)
{
    ARRAY_EACH (field, &head->fields)
        free(field->swapped);
    free(head->fields.at);
    free(head->text);
    *head = (struct head){0};
}

struct head head_copy(const struct head *head)
{
    struct head copy = *head;

    copy.text = memcpy(xcalloc(head->size, 1), head->text, head->len);
    copy.fields.at = xcalloc(head->fields.count + FIELDS_AT_ONCE, sizeof(struct field));
    for (size_t i = 0; i < head->fields.count; i++) {
        copy.fields.at[i] = head->fields.at[i];
        copy.fields.at[i].swapped = NULL;
    }
    return copy;
}

static void reserve(struct head *head, size_t more)
{
    if (head->len + more <= head->size)
        return;
    head->size = (uint32_t)(head->len + more + head->len / 4 + 512);
    head->text = xreallocarray(head->text, head->size, 1);
}

bool head_extend(struct head *head, const void *data, size_t len)
{
    if (head->len + len > (head->is_reply ? REPLY_HEAD_BYTES_MAX : HEAD_BYTES_MAX))
        return false;
    reserve(head, len + 1);
    memcpy(head->text + head->len, data, len);
    head->len += (uint32_t)len;
    return true;
}

uint32_t head_end_part(struct head *head)
{
    uint32_t start = head->part_at;

    reserve(head, 1);
    head->text[head->len++] = '\0';
    head->part_at = head->len;
    return start;
}

static enum field_kind kind_of(const char *name, size_t len)
{
    for (size_t i = 0; i < COUNT(known); i++)
        if (known[i].len == len && known[i].name[0] == (name[0] | 0x20) &&
            field_is_called(name, known[i].name))
            /* The parser did not take Content_Length for framing, and no server shall. */
            return known[i].kind >= FIELD_HOST && memchr(name, '_', len) ? FIELD_DROPPED
                                                                         : known[i].kind;
    return FIELD_PLAIN;
}

static bool is_token(const char *text, size_t len)
{
    return nghttp2_check_method((const uint8_t *)text, len);
}

/* Ends the value, which is the present part, and leaves out the blanks around it. */
static void end_value(struct head *head, struct field *field)
{
    uint32_t at = head_end_part(head), end = head->len - 1;

    while (end > at && isblank((unsigned char)head->text[end - 1]))
        head->text[--end] = '\0';
    while (at < end && isblank((unsigned char)head->text[at]))
        at++;
    field->value_at = at;
    field->value_len = end - at;
}

static bool keep_field(struct head *head, uint32_t name_at)
{
    uint32_t name_len = head->part_at - 1 - name_at;
    size_t count = head->fields.count;

    if (count == (head->is_reply ? REPLY_FIELDS_MAX : FIELDS_MAX))
        return false;
    if (count % FIELDS_AT_ONCE == 0)
        head->fields.at =
            xreallocarray(head->fields.at, count + FIELDS_AT_ONCE, sizeof(struct field));
    head->fields.at[count] = (struct field){
        .name_at = name_at, .name_len = name_len, .kind = kind_of(head->text + name_at, name_len)};
    end_value(head, &head->fields.at[head->fields.count++]);
    return true;
}

bool head_add_field(struct head *head, uint32_t name_at)
{
    return is_token(head->text + name_at, head->part_at - 1 - name_at) &&
           nghttp2_check_header_value((const uint8_t *)head->text + head->part_at,
                                      head->len - head->part_at) &&
           keep_field(head, name_at);
}

static bool extend_mended(struct head *head, const char *data, size_t len)
{
    if (!head_extend(head, data, len))
        return false;
    if (nghttp2_check_header_value((const uint8_t *)data, len))
        return true;
    for (char *c = head->text + head->len - len; len-- > 0; c++)
        if (iscntrl((unsigned char)*c))
            *c = ' ';
    return true;
}

bool head_add_mended(struct head *head, const char *name, size_t name_len, const char *value,
                     size_t value_len)
{
    if (!is_token(name, name_len))
        return true;
    if (!head_extend(head, name, name_len))
        return false;
    uint32_t name_at = head_end_part(head);

    return extend_mended(head, value, value_len) && keep_field(head, name_at);
}

bool head_fold(struct head *head, const char *more, size_t len)
{
    struct field *last = &head->fields.at[head->fields.count - 1];

    head->part_at = last->value_at;
    head->len = last->value_at + last->value_len;
    bool fits = head_extend(head, " ", 1) && extend_mended(head, more, len);

    end_value(head, last);
    return fits;
}

bool head_set_phrase(struct head *head, const char *phrase, size_t len)
{
    bool fits = extend_mended(head, phrase, len);

    head->target_at = head_end_part(head);
    return fits;
}

bool head_add(struct head *head, const void *name, size_t name_len, const void *value,
              size_t value_len)
{
    if (!head_extend(head, name, name_len))
        return false;
    uint32_t name_at = head_end_part(head);

    return head_extend(head, value, value_len) && head_add_field(head, name_at);
}

const char *head_find(const struct head *head, enum field_kind kind)
{
    ARRAY_EACH (field, &head->fields)
        if (field->kind == kind)
            return field_value(head, field);
    return NULL;
}

bool head_names_websocket(const struct head *head)
{
    return strcasecmp(head_find(head, FIELD_UPGRADE) ?: "", "websocket") == 0;
}

void head_make_answer(struct head *head, unsigned status, size_t len)
{
    static const char type[] = "text/plain; charset=utf-8";
    static const char challenge[] = "Basic realm=\"postern\"";
    const char *phrase = status == 401   ? "Unauthorized"
                         : status == 403 ? "Forbidden"
                                         : "Bad Gateway";

    head_clear(head);
    head_set_phrase(head, phrase, strlen(phrase));
    head_add(head, "Content-Type", strlen("Content-Type"), type, strlen(type));
    if (status == 401)
        head_add(head, "WWW-Authenticate", strlen("WWW-Authenticate"), challenge,
                 strlen(challenge));
    head->status = status;
    head->length = len;
    head->has_length = head->has_body = true;
}

const char *number_text(uint64_t number, unsigned base, char text[NUMBER_SIZE])
{
    char *start = text + NUMBER_SIZE - 1;

    *start = '\0';
    do
        *--start = "0123456789abcdef"[number % base];
    while (number /= base);
    return start;
}

static bool list_has_part(const char *list, const char *word, size_t word_len)
{
    while (*list) {
        const char *end = list;

        while (*end && *end != ',' && *end != ' ' && *end != '\t')
            end++;
        if ((size_t)(end - list) == word_len && strncasecmp(list, word, word_len) == 0)
            return true;
        list = end + (*end != '\0');
    }
    return false;
}

bool list_has(const char *list, const char *word)
{
    return list_has_part(list, word, strlen(word));
}

/* One short list counts, or the work would grow with the square of the head. */
void head_withhold_hops(struct head *head)
{
    const char *list = head_find(head, FIELD_CONNECTION);

    list = list && strnlen(list, 256) < 256 && strcmp(list, "keep-alive") != 0 ? list : "";
    ARRAY_EACH (field, &head->fields)
        field->is_withheld |= field->kind == FIELD_TE
                                  ? strcmp(field_value(head, field), "trailers") != 0
                                  : list_has_part(list, field_name(head, field), field->name_len);
}

bool head_read_framing(struct head *head)
{
    bool is_chunked = false;

    ARRAY_EACH (field, &head->fields) {
        const char *value = field_value(head, field);

        if (field->kind == FIELD_LENGTH &&
            (head->has_length || parse_number(value, INT64_MAX, &head->length)))
            return false;
        /* Any other coding would be lost, since content is never recoded. */
        if (field->kind == FIELD_ENCODING && (is_chunked || strcasecmp(value, "chunked") != 0))
            return false;
        head->has_length |= field->kind == FIELD_LENGTH;
        is_chunked |= field->kind == FIELD_ENCODING;
    }
    head_withhold_hops(head);
    return !(is_chunked && head->has_length);
}
