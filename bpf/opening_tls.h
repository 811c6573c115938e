/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The TLS part of bpf/opening.h: a ClientHello (RFC 8446, 4.1.2) in any number of records. */
#pragma once

#define TLS_ALERT 0x15
#define TLS_HANDSHAKE 0x16
#define TLS_MAJOR 3
#define TLS_MAJOR_TOLERATED 0x0f
#define TLS_ALERT_LEN 2
#define TLS_CLIENT_HELLO 1
#define TLS_VERSION_AND_RANDOM 34
#define TLS_SERVER_NAME 0

SHARED __u32 tls_number_size(enum opening_state state)
{
    switch (state) {
    case AT_EXTENSION_HEAD: /* type and length */
        return 4;
    case AT_HELLO_LEN:
    case AT_NAME_HEAD: /* type and length */
        return 3;
    case AT_CIPHERS_LEN:
    case AT_EXTENSIONS_LEN:
    case AT_NAME_LIST_LEN:
        return 2;
    default:
        return 1;
    }
}

SHARED enum opening_result tls_expect(struct opening *o, bool valid, __u32 skip,
                                      enum opening_state next)
{
    if (!valid || skip > o->hello_left)
        return OPENING_BAD;
    o->skip = skip;
    return opening_enter(o, next);
}

SHARED enum opening_result tls_number(struct opening *o, __u32 number)
{
    switch (o->state) {
    case AT_HELLO_TYPE:
        if (o->is_odd)
            return number == TLS_CLIENT_HELLO ? OPENING_BAD : OPENING_OTHER;
        return tls_expect(o, number == TLS_CLIENT_HELLO, 0, AT_HELLO_LEN);
    case AT_HELLO_LEN:
        o->hello_left = number;
        return tls_expect(o, number <= HELLO_BYTES_MAX, TLS_VERSION_AND_RANDOM, AT_SESSION_LEN);
    case AT_SESSION_LEN:
    case AT_CIPHERS_LEN:
    case AT_COMPRESSION_LEN:
        return tls_expect(o, true, number, o->state + 1);
    case AT_EXTENSIONS_LEN:
        return tls_expect(o, number == o->hello_left, 0, AT_EXTENSION_HEAD);
    case AT_EXTENSION_HEAD:
        o->extension_left = number & 0xffff;
        if (number >> 16 != TLS_SERVER_NAME)
            return tls_expect(o, true, o->extension_left, AT_EXTENSION_HEAD);
        return tls_expect(o, !o->has_name && o->extension_left > 5, 0, AT_NAME_LIST_LEN);
    case AT_NAME_LIST_LEN:
        return tls_expect(o, number == o->extension_left - 2, 0, AT_NAME_HEAD);
    default: /* one host_name, of type 0, must fill the list */
        o->extension_left -= 5;
        return tls_expect(o, number == o->extension_left, 0, AT_SNI);
    }
}

SHARED enum opening_result tls_hello_byte(struct opening *o, __u8 c)
{
    if (o->skip > 0) {
        o->skip--;
        return OPENING_MORE;
    }
    if (o->state == AT_SNI) {
        if (!name_add(o, to_lower(c)))
            return OPENING_BAD;
        if (--o->extension_left > 0)
            return OPENING_MORE;
        opening_enter(o, AT_EXTENSION_HEAD);
        return name_end(o);
    }
    o->word = o->word << 8 | c;
    return ++o->count < tls_number_size(o->state) ? OPENING_MORE : tls_number(o, (__u32)o->word);
}

/*
 * Some servers take any small version in the first record, and some pass over an alert and then
 * read a hello. So an odd first record is another protocol only if it is neither.
 */
SHARED enum opening_result tls_record_header(struct opening *o, __u8 c)
{
    __u8 at = o->record_at;

    o->record_at = at == 4 ? 0 : at + 1;
    if (at == 0 && c != TLS_HANDSHAKE) {
        o->is_alert = true;
        return o->offset == 1 ? OPENING_MORE : OPENING_BAD;
    }
    if (at == 1 && c != TLS_MAJOR) {
        o->is_odd = true;
        return o->offset > 2 ? OPENING_BAD : c > TLS_MAJOR_TOLERATED ? OPENING_OTHER : OPENING_MORE;
    }
    if (at >= 3)
        o->record_left = o->record_left << 8 | c;
    if (at < 4 || (!o->is_alert && o->record_left > 0))
        return OPENING_MORE;
    return o->is_odd && !(o->is_alert && o->record_left == TLS_ALERT_LEN) ? OPENING_OTHER
                                                                          : OPENING_BAD;
}

SHARED enum opening_result tls_read(struct opening *o, __u8 c)
{
    if (o->record_at > 0 || o->record_left == 0)
        return tls_record_header(o, c);
    bool in_body = o->state > AT_HELLO_LEN;

    o->record_left--;
    o->hello_left -= in_body;
    enum opening_result result = tls_hello_byte(o, c);

    if (result == OPENING_BAD || !in_body || o->hello_left > 0)
        return result;
    bool ends_cleanly = o->state == AT_EXTENSION_HEAD && o->count == 0 && o->skip == 0;

    return ends_cleanly && o->has_name ? OPENING_DONE : OPENING_BAD;
}
