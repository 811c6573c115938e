/* iconv() stops at a broken sequence, but a comment may hold any bytes: here, decoding goes on. */
#include "policies/decode.h"

#define REPLACEMENT 0xfffd

static size_t put_utf8(char *out, uint32_t character)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t extra = (size_t)(character >= 0x80) + (character >= 0x800) + (character >= 0x10000);

    for (size_t i = extra; i > 0; i--, character >>= 6)
        out[i] = (char)(0x80 | (character & 0x3f));
    out[0] = (char)(leads[extra] | character);
    return extra + 1;
}

static uint32_t unit_at(const uint8_t *bytes, bool big_endian)
{
    return (uint32_t)bytes[!big_endian] << 8 | bytes[big_endian];
}

char *decode_utf16(const char *bytes, size_t len, size_t *decoded_len)
{
    const uint8_t *in = (const uint8_t *)bytes;

    if (len < 2 || (unit_at(in, true) != 0xfeff && unit_at(in, false) != 0xfeff))
        return NULL;

    bool big_endian = in[0] == 0xfe;
    char *out = xcalloc(len / 2 + 1, 3);
    size_t used = 0;

    for (size_t at = 2; at < len; at += 2) {
        uint32_t character = at + 2 <= len ? unit_at(in + at, big_endian) : REPLACEMENT;
        uint32_t next = at + 4 <= len ? unit_at(in + at + 2, big_endian) : 0;

        if ((character & 0xfc00) == 0xd800 && (next & 0xfc00) == 0xdc00) {
            character = 0x10000 + ((character & 0x3ff) << 10 | (next & 0x3ff));
            at += 2;
        } else if ((character & 0xf800) == 0xd800) {
            character = REPLACEMENT;
        }
        used += put_utf8(out + used, character);
    }
    *decoded_len = used;
    return out;
}

size_t decode_char(const char *bytes, size_t len, uint32_t *character)
{
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    const uint8_t *in = (const uint8_t *)bytes;
    size_t extra = (size_t)(in[0] >= 0xc0) + (in[0] >= 0xe0) + (in[0] >= 0xf0);
    uint32_t value = in[0] & (0x3fU >> extra);

    *character = in[0];
    if (extra == 0 || extra >= len || in[0] >= 0xf8)
        return 1;
    for (size_t i = 1; i <= extra; i++) {
        if ((in[i] & 0xc0) != 0x80)
            return 1;
        value = value << 6 | (in[i] & 0x3f);
    }
    if (value < smallest[extra]) /* an overlong form could hide a separator */
        return 1;
    *character = value;
    return extra + 1;
}
