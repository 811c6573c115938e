/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finds the server's name in the first bytes of a TCP stream: the SNI of a TLS ClientHello, or the
 * Host of an HTTP/1 request. It takes a byte at a time and never looks back, so its result cannot
 * depend on how the stream is split. Wherever a server might read another name, it says BAD.
 *
 * The unit tests and a fuzzer compile this same file for user space.
 */
#pragma once

#include "bpf/abi.h"

#define OPENING_BYTES_MAX 65536
#define HELLO_BYTES_MAX 16384
/* Where nothing but TLS and HTTP/1 may pass: a request's first line, and its part
 * before the host. */
#define STRICT_LINE_MAX 16384
#define STRICT_START_MAX 256

enum opening_result {
    OPENING_MORE,
    OPENING_NAME,  /* `name` is complete, which happens once; there is more to read */
    OPENING_DONE,  /* it held exactly one name, which is complete */
    OPENING_SSH,   /* a banner that no web server could take for a request */
    OPENING_OTHER, /* neither TLS nor HTTP/1 */
    OPENING_BAD,
};

enum opening_state {
    AT_START,
    /* Each TLS state reads one number, after `skip` bytes. */
    AT_HELLO_TYPE,
    AT_HELLO_LEN,
    AT_SESSION_LEN,
    AT_CIPHERS_LEN,
    AT_COMPRESSION_LEN,
    AT_EXTENSIONS_LEN,
    AT_EXTENSION_HEAD,
    AT_NAME_LIST_LEN,
    AT_NAME_HEAD,
    AT_SNI,
    /* HTTP. */
    AT_BLANKS,
    AT_METHOD,
    AT_TARGET,
    AT_SCHEME,
    AT_AUTHORITY,
    AT_AUTHORITY_PORT,
    AT_REQUEST_LINE,
    AT_FIELD_NAME,
    AT_FIELD_VALUE,
    AT_HOST_BLANKS,
    AT_HOST,
    AT_HOST_PORT,
    AT_HOST_END,
};

/* Zeroed, it is at the start of a stream. */
struct opening {
    __u64 word;   /* the last bytes read, the latest lowest */
    __u32 offset; /* bytes read */
    __u32 count;  /* of them, in the present field */
    __u32 skip, record_left, hello_left, extension_left;
    __u32 sent; /* for the packet hook: bytes let through */
    __u8 state;
    __u8 record_at; /* in a record's five-byte header */
    __u8 name_len, name_at;
    bool has_name, has_host;
    bool is_http, is_connect, is_pri, has_lower_case, has_path, is_absolute, is_odd;
    bool is_alert, after_cr;
    bool diverged; /* for the packet hook: `name` is no prefix of the name that admitted the flow */
    bool is_strict;  /* set by the caller: say OTHER as soon as it cannot be TLS or HTTP/1 */
    bool is_lenient; /* set by the caller: only what is clearly a name counts as shown */
    bool is_ssh, has_letter; /* the latter: in the name */
    char name[256];          /* lower case, without a trailing dot once complete */
};

/* Newer kernels give a socket no storage of 8 KiB or more. */
#define COPY_BYTES 4096

/* For bpf/zero_copy.h: the opening, from its first byte that the sender could still write. */
struct opening_copy {
    __u32 start, end; /* in the stream; `bytes` has as much of that as fits */
    bool is_judged;   /* it has passed, and waits to be acknowledged */
    bool differs;
    bool may_show_name; /* it has begun as TLS or HTTP */
    __u8 spare[5];
    __u8 bytes[COPY_BYTES];
};

_Static_assert(sizeof(struct opening) == 312, "pinned layout");
_Static_assert(sizeof(struct opening_copy) == 4112, "pinned layout");

SHARED __u8 to_lower(__u8 c)
{
    return c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c;
}

SHARED bool is_digit(__u8 c)
{
    return c >= '0' && c <= '9';
}

SHARED bool is_blank(__u8 c)
{
    return c == ' ' || c == '\t';
}

/* These two take lower case. */
SHARED bool is_name_char(__u8 c)
{
    return (c >= 'a' && c <= 'z') || is_digit(c) || c == '-' || c == '_' || c == '.';
}

/* Wider than RFC 9110's token, as servers are. */
SHARED bool is_token_char(__u8 c)
{
    return c > ' ' && c < 0x7f && c != ':';
}

SHARED enum opening_result opening_enter(struct opening *o, enum opening_state state)
{
    o->state = state;
    o->word = 0;
    o->count = 0;
    return OPENING_MORE;
}

/* Whether the last bytes read are part of a name that cannot be judged yet. */
SHARED bool opening_is_in_name(const struct opening *o)
{
    return !o->has_name && o->name_at > 0 &&
           (o->state == AT_SNI || o->state == AT_AUTHORITY || o->state == AT_HOST);
}

/* Other protocols' lines hold URIs too, and an address is no name. */
SHARED bool opening_shows_name(const struct opening *o)
{
    if (!o->has_name || !o->is_lenient)
        return o->has_name;
    return (o->state < AT_BLANKS || o->is_http) && o->has_letter;
}

SHARED bool opening_is_of_web(const struct opening *o)
{
    return o->state < AT_BLANKS || o->is_http || o->has_path || o->is_absolute || o->is_connect;
}

/* Adds to the name; or, if a URI gave the name already, holds Host to it. */
SHARED bool name_add(struct opening *o, __u8 c)
{
    __u8 at = o->name_at;

    if (!is_name_char(c) || at > NAME_LEN_MAX)
        return false;
    o->name_at = at + 1;
    if (o->has_name)
        return at < o->name_len ? o->name[at] == (char)c : at == o->name_len && c == '.';
    o->name[at] = (char)c;
    o->has_letter |= c > '9';
    return c != '.' || (at > 0 && o->name[(__u8)(at - 1)] != '.');
}

SHARED enum opening_result name_end(struct opening *o)
{
    __u8 len = o->name_at;

    o->name_at = 0;
    if (o->has_name)
        return len >= o->name_len ? OPENING_MORE : OPENING_BAD;
    if (len > 0 && o->name[(__u8)(len - 1)] == '.')
        len--;
    if (len == 0 || len > NAME_LEN_MAX)
        return OPENING_BAD;
    o->name_len = len;
    o->has_name = true;
    return OPENING_NAME;
}

#include "bpf/opening_http.h"
#include "bpf/opening_tls.h"

/* Waiting for the end of such a line would let any bytes through until then. */
SHARED bool cannot_be_request(const struct opening *o, __u8 c)
{
    if (o->state < AT_BLANKS || o->state > AT_REQUEST_LINE)
        return false;
    return (o->is_odd && (!o->is_ssh || o->offset > STRICT_START_MAX)) ||
           (c < ' ' && c != '\t' && c != '\r' && c != '\n') ||
           o->offset > (o->state <= AT_SCHEME ? STRICT_START_MAX : STRICT_LINE_MAX);
}

/* Reads the next byte. Not to be called again after DONE, OTHER or BAD. */
SHARED enum opening_result opening_read(struct opening *o, __u8 c)
{
    if (o->state == AT_START)
        o->state = c == TLS_HANDSHAKE || c == TLS_ALERT ? AT_HELLO_TYPE : AT_BLANKS;
    /* Up to here a request line may still turn out to be some other protocol's first line. */
    if (++o->offset > OPENING_BYTES_MAX)
        return o->state > AT_BLANKS && o->state != AT_TARGET && !o->is_http && !o->has_path &&
                       !o->is_absolute
                   ? OPENING_OTHER
                   : OPENING_BAD;
    enum opening_result result = o->state >= AT_BLANKS ? http_read(o, c) : tls_read(o, c);

    if (result == OPENING_OTHER && o->is_ssh && (c == '\r' || c == '\n') && !o->has_path &&
        !o->is_absolute)
        return OPENING_SSH;
    return result == OPENING_MORE && o->is_strict && cannot_be_request(o, c) ? OPENING_OTHER
                                                                             : result;
}

/* The stream ends here. A server may take what it has for a whole request, so this does too. */
SHARED enum opening_result opening_end(struct opening *o)
{
    if (o->state < AT_BLANKS)
        return o->has_name ? OPENING_DONE : o->state == AT_SNI ? OPENING_BAD : OPENING_OTHER;
    bool ends_name = o->state == AT_HOST_BLANKS || o->state == AT_HOST || opening_is_in_name(o);

    if (ends_name && name_end(o) == OPENING_BAD)
        return OPENING_BAD;
    if (!o->is_http)
        return o->is_absolute && o->is_odd ? OPENING_BAD : OPENING_OTHER;
    return o->has_name && !o->is_odd ? OPENING_DONE : OPENING_BAD;
}

#include "bpf/opening_skip.h"
