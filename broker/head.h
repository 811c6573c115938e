/* The head of a request or a response, or its trailers, apart from any version of HTTP. */
#pragma once

#include "base/array.h"

#define HEAD_BYTES_MAX (64U << 10)
#define FIELDS_MAX 256
#define REPLY_HEAD_BYTES_MAX (300U << 10) /* as curl */
#define REPLY_FIELDS_MAX 5000

enum field_kind {
    FIELD_PLAIN,
    FIELD_COOKIE,
    FIELD_SET_COOKIE,
    FIELD_CONTENT_TYPE,
    FIELD_CONTENT_CODING,
    FIELD_DIGEST, /* of the content, as it is coded */
    FIELD_ACCEPT_CODING,
    FIELD_ACCEPT_CHARSET,
    FIELD_RANGE,
    FIELD_CONTENT_RANGE,
    FIELD_EXPECT,
    FIELD_AUTHORIZATION,
    FIELD_CREDENTIAL, /* any other that is known to hold one */
    FIELD_SUBPROTOCOLS,
    FIELD_METHOD_OVERRIDE,
    FIELD_PATH_OVERRIDE,
    FIELD_TE,
    FIELD_PROXY_LOGIN,
    /* From here on, none is passed on: each is about one connection, or is written afresh. */
    FIELD_HOST,
    FIELD_LENGTH,
    FIELD_ENCODING,
    FIELD_CONNECTION,
    FIELD_KEEP_ALIVE,
    FIELD_UPGRADE,
    FIELD_DROPPED,
};

struct field {
    uint32_t name_at, name_len, value_at, value_len; /* in the head's text */
    enum field_kind kind;
    bool is_withheld;
    char *swapped; /* the value to send in its place, which may hold a secret; or NULL */
};

/* Zeroed, it is empty. */
struct head {
    char *text; /* its parts, each with a NUL after it */
    uint32_t len, size, part_at;
    struct ARRAY(struct field) fields;
    uint32_t method_at, target_at; /* for a response, the second is its reason phrase */
    unsigned status;
    uint64_t length; /* of the body, if `has_length` */
    bool is_reply;
    bool has_length;
    bool ends_with_close; /* its body has no other end */
    bool has_body;        /* something may follow it, if only trailers */
    bool upgrades;        /* to a WebSocket */
};

void head_clear(struct head *head);
/* With nothing swapped in it. */
struct head head_copy(const struct head *head);
/* Adds to the present part. False past its limit. */
bool head_extend(struct head *head, const void *data, size_t len);
/* Ends the present part, and returns where it starts. */
uint32_t head_end_part(struct head *head);
/* The last two parts, the first of which starts at `name_at`. False if they make no valid field. */
bool head_add_field(struct head *head, uint32_t name_at);
bool head_add(struct head *head, const void *name, size_t name_len, const void *value,
              size_t value_len);
/*
 * For what a server has sent. Control characters become spaces, and a field whose name is no token
 * is left out. These three return false past a limit.
 */
bool head_add_mended(struct head *head, const char *name, size_t name_len, const char *value,
                     size_t value_len);
/* Adds a line to the last field. */
bool head_fold(struct head *head, const char *more, size_t len);
bool head_set_phrase(struct head *head, const char *phrase, size_t len);
/* The first of its kind, or NULL. */
const char *head_find(const struct head *head, enum field_kind kind);
bool head_names_websocket(const struct head *head);
/* Withholds what is only for the next hop. */
void head_withhold_hops(struct head *head);
/* Does that, and notes the length. False if that is at all ambiguous. */
bool head_read_framing(struct head *head);
/* Makes it the head of a plain text that the broker itself answers with. */
void head_make_answer(struct head *head, unsigned status, size_t len);

static inline bool head_has_content(const struct head *head)
{
    return head->has_body && !(head->has_length && head->length == 0);
}

static inline const char *field_name(const struct head *head, const struct field *field)
{
    return head->text + field->name_at;
}

static inline const char *field_value(const struct head *head, const struct field *field)
{
    return head->text + field->value_at;
}

/* The value that is passed on. */
static inline const char *field_text(const struct head *head, const struct field *field)
{
    return field->swapped ?: field_value(head, field);
}

static inline bool field_is_sent(const struct field *field)
{
    return field->kind < FIELD_HOST && !field->is_withheld;
}

/* Returns where in `text` the digits start. printf() would take 2% of a request's time. */
#define NUMBER_SIZE 21
const char *number_text(uint64_t number, unsigned base, char text[NUMBER_SIZE]);
/* Whether a list with commas has that word, in any letter case. */
bool list_has(const char *list, const char *word);
/* Without regard to letter case; and an underscore is a dash, as it is to CGI. */
bool field_is_called(const char *name, const char *wanted);
/* Whether HTTP, the browsers or git give it a meaning, by which it names no account. */
bool field_is_standard(const char *name);
/* Whether that holds for each of its fields of no other kind. */
bool head_is_standard(const struct head *head);
