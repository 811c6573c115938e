/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The HTTP part of bpf/opening.h. A first line of "WORD ... HTTP/..." is a request, however odd;
 * any other first line, such as Redis's "GET key" or SSH's banner, is another protocol.
 */
#pragma once

/* Lower-case text as `word` holds it. */
#define WORD_CONNECT 0x636f6e6e656374ULL
#define WORD_PRI 0x707269ULL
#define WORD_PREFACE_END 0x2f322e302020ULL /* "/2.0", CR and LF */
#define WORD_SSH_2 0x7373682d322e302dULL   /* "ssh-2.0-" */
#define WORD_SSH_1_99 0x7373682d312e3939ULL
#define WORD_HOST 0x686f7374ULL
#define WORD_SCHEME_END 0x3a2f2fULL    /* "://" */
#define WORD_VERSION 0x20687474702fULL /* " http/" */

SHARED bool word_ends_with(const struct opening *o, __u64 word, __u32 len)
{
    return (o->word & ((1ULL << (8 * len)) - 1)) == word;
}

SHARED void word_add(struct opening *o, __u8 c)
{
    o->word = o->word << 8 | c;
    o->count++;
}

/* The rest of the first line, from `c` on, matters only for whether it names HTTP. */
SHARED enum opening_result http_request_line(struct opening *o, __u8 c)
{
    o->state = AT_REQUEST_LINE;
    word_add(o, c <= ' ' ? ' ' : c);
    o->is_http |= word_ends_with(o, WORD_VERSION, 6);
    if (c != '\n')
        return OPENING_MORE;
    if (!o->is_http) /* an HTTP/0.9 request can still choose a site by its URI */
        return o->is_absolute && o->is_odd ? OPENING_BAD : OPENING_OTHER;
    if (o->is_pri && word_ends_with(o, WORD_PREFACE_END, 6)) /* HTTP/2 */
        return OPENING_OTHER;
    return o->is_odd ? OPENING_BAD : opening_enter(o, AT_FIELD_NAME);
}

/* A target that servers could read in different ways. */
SHARED enum opening_result http_odd_target(struct opening *o, __u8 c)
{
    o->is_odd = true;
    o->name_at = 0;
    return http_request_line(o, c);
}

SHARED enum opening_result http_method(struct opening *o, __u8 raw, __u8 c)
{
    if (o->state == AT_BLANKS && (is_blank(c) || c == '\r' || c == '\n'))
        return OPENING_MORE;
    if (is_token_char(c)) {
        o->state = AT_METHOD;
        o->has_lower_case |= raw >= 'a' && raw <= 'z';
        word_add(o, c);
        o->is_ssh |= o->offset == 8 && !o->has_lower_case &&
                     (o->word == WORD_SSH_2 || o->word == WORD_SSH_1_99);
        return OPENING_MORE;
    }
    if (!is_blank(c))
        return OPENING_OTHER;
    o->is_pri = o->word == WORD_PRI;
    o->is_connect = o->word == WORD_CONNECT && !o->has_lower_case;
    return opening_enter(o, AT_TARGET);
}

SHARED enum opening_result http_authority(struct opening *o, __u8 c)
{
    bool ends = o->is_connect ? is_blank(c) && o->state == AT_AUTHORITY_PORT
                              : is_blank(c) || c == '/' || c == '?';

    if (o->state == AT_AUTHORITY_PORT) {
        if (is_digit(c))
            return OPENING_MORE;
        return ends ? http_request_line(o, c) : http_odd_target(o, c);
    }
    o->state = AT_AUTHORITY;
    if (!ends && c != ':')
        return name_add(o, c) ? OPENING_MORE : http_odd_target(o, c);
    if (o->name_at == 0)
        return http_odd_target(o, c);
    if (ends)
        http_request_line(o, c);
    else
        o->state = AT_AUTHORITY_PORT;
    return name_end(o);
}

SHARED enum opening_result http_target(struct opening *o, __u8 c)
{
    if (o->state == AT_TARGET && is_blank(c))
        return OPENING_MORE;
    if (o->state == AT_TARGET && (c == '/' || c == '*')) {
        o->has_path = true;
        return http_request_line(o, c);
    }
    if (o->is_connect)
        return http_authority(o, c);
    /* A cache's "get http://key" is no request, so a lower-case method's URI is not judged. */
    if (o->has_lower_case || !(is_name_char(c) || c == '+' || c == ':' || c == '/'))
        return http_odd_target(o, c);
    o->state = AT_SCHEME;
    word_add(o, c);
    if (word_ends_with(o, WORD_SCHEME_END, 3)) {
        o->is_absolute = true;
        return opening_enter(o, AT_AUTHORITY);
    }
    return c == '/' && (o->word >> 8 & 0xff) != ':' ? http_odd_target(o, c) : OPENING_MORE;
}

SHARED enum opening_result http_field_name(struct opening *o, __u8 c)
{
    if (o->count == 0 && c == '\r')
        return OPENING_MORE;
    if (o->count == 0 && c == '\n')
        return o->has_name ? OPENING_DONE : OPENING_BAD;
    if (is_token_char(c)) {
        word_add(o, c);
        return OPENING_MORE;
    }
    if (c != ':') /* a folded line, or "Host :" */
        return OPENING_BAD;
    if (o->word != WORD_HOST)
        return opening_enter(o, AT_FIELD_VALUE);
    if (o->has_host)
        return OPENING_BAD;
    o->has_host = true;
    return opening_enter(o, AT_HOST_BLANKS);
}

SHARED enum opening_result http_host(struct opening *o, __u8 c)
{
    bool in_name = o->state <= AT_HOST;

    if (o->state == AT_HOST_BLANKS && is_blank(c))
        return OPENING_MORE;
    if (c == '\n') {
        opening_enter(o, AT_FIELD_NAME);
    } else if (is_blank(c) || c == '\r') {
        o->state = AT_HOST_END;
    } else if (in_name && c == ':') {
        o->state = AT_HOST_PORT;
    } else if (in_name) {
        o->state = AT_HOST;
        return name_add(o, c) ? OPENING_MORE : OPENING_BAD;
    } else if (o->state != AT_HOST_PORT || !is_digit(c)) {
        return OPENING_BAD;
    }
    return in_name ? name_end(o) : OPENING_MORE;
}

SHARED enum opening_result http_read(struct opening *o, __u8 raw)
{
    __u8 c = to_lower(raw);

    /* Some servers end a line at a lone CR, and would find a Host that is none here. */
    if (o->after_cr && c != '\n' && o->state >= AT_FIELD_NAME)
        return OPENING_BAD;
    o->is_odd |= o->after_cr && c != '\n' && o->state > AT_BLANKS;
    o->after_cr = c == '\r' && o->state > AT_BLANKS;
    switch (o->state) {
    case AT_BLANKS:
    case AT_METHOD:
        return http_method(o, raw, c);
    case AT_TARGET:
    case AT_SCHEME:
        return http_target(o, c);
    case AT_AUTHORITY:
    case AT_AUTHORITY_PORT:
        return http_authority(o, c);
    case AT_REQUEST_LINE:
        return http_request_line(o, c);
    case AT_FIELD_NAME:
        return http_field_name(o, c);
    case AT_FIELD_VALUE:
        return c == '\n' ? opening_enter(o, AT_FIELD_NAME) : OPENING_MORE;
    default:
        return http_host(o, c);
    }
}
