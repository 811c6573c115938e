/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The short cuts of bpf/opening.h. Each leaves the parser as opening_read() would have after the
 * same bytes, and stops before any byte that could change the result.
 */
#pragma once

/* Passes over up to `available` bytes whose values cannot matter, and returns how many. */
SHARED __u32 opening_skip(struct opening *o, __u32 available)
{
    /* The last byte of a field is left to opening_read(), which notices the end of the hello. */
    __u32 count = o->skip > 0 && o->record_at == 0 ? o->skip - 1 : 0;

    if (count > o->record_left)
        count = o->record_left;
    if (count > available)
        count = available;
    o->skip -= count;
    o->record_left -= count;
    o->hello_left -= count;
    o->offset += count;
    return count;
}

#define SKIP_WORDS 14
#define SKIP_BYTES (SKIP_WORDS * 8)
#define EACH_BYTE(byte) (0x0101010101010101ULL * (byte))

union stride {
    __u64 words[SKIP_WORDS];
    __u8 bytes[SKIP_BYTES];
};

/* Of the bytes below `limit`, the first has its top bit set here, and none before it. */
SHARED __u64 bytes_below(__u64 word, __u8 limit)
{
    return (word - EACH_BYTE(limit)) & ~word & EACH_BYTE(0x80);
}

/* Likewise for those that is_token_char() refuses. */
SHARED __u64 bytes_past_token(__u64 word)
{
    return bytes_below(word, ' ' + 1) | bytes_below(word ^ EACH_BYTE(':'), 1) |
           bytes_below(word ^ EACH_BYTE(0x7f), 1) | (word & EACH_BYTE(0x80));
}

/* How many bytes come before the end of a token, or else before one that may be a line break. */
SHARED __u32 stride_span(const union stride *stride, bool of_token)
{
    for (__u32 i = 0; i < SKIP_WORDS; i++) {
        __u64 word = stride->words[i];
        __u64 ends = of_token ? bytes_past_token(word) : bytes_below(word, '\r' + 1);

        if (ends)
            return 8 * i +
                   (__u32)((((ends ^ (ends - 1)) >> 8 & EACH_BYTE(1)) * EACH_BYTE(1)) >> 56);
    }
    return SKIP_BYTES;
}

/* Zero past the end. */
SHARED __u8 stride_at(const union stride *stride, __u64 at)
{
    __asm__("" : "+r"(at)); /* or the compiler checks one copy of it, and uses another */
    return at < SKIP_BYTES ? stride->bytes[at] : 0;
}

SHARED bool opening_may_skip_header(const struct opening *o, __u32 available)
{
    return (o->state == AT_FIELD_VALUE || (o->state == AT_FIELD_NAME && o->count == 0)) &&
           !o->after_cr && available >= SKIP_BYTES && o->offset + SKIP_BYTES <= OPENING_BYTES_MAX;
}

/* Passes over a header other than Host. Returns false if the next byte is for opening_read(). */
SHARED bool opening_skip_header(struct opening *o, const union stride *stride)
{
    if (o->state == AT_FIELD_NAME) {
        __u32 len = stride_span(stride, true);

        /* No other name of four letters is worth a comparison. */
        if (len == sizeof("host") - 1 || stride_at(stride, len) != ':')
            return false;
    }
    __u32 plain = stride_span(stride, false);
    bool ends = stride_at(stride, plain) == '\r' && stride_at(stride, plain + 1) == '\n';

    o->offset += plain + (ends ? 2 : 0);
    o->state = ends ? AT_FIELD_NAME : AT_FIELD_VALUE;
    return ends || plain == SKIP_BYTES;
}
