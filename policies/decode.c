/* libunistring needs no module, unlike iconv(), and goes on past the broken text of a comment. */
#include "policies/decode.h"

#include <unistr.h>

#define BYTE_ORDER_MARK 0xfeff

char *decode_utf16(const char *bytes, size_t len, size_t *decoded_len)
{
    if (len < 2 || (memcmp(bytes, "\xff\xfe", 2) != 0 && memcmp(bytes, "\xfe\xff", 2) != 0))
        return NULL;
    size_t count = (len + 1) / 2, used = 0;
    AUTO_FREE uint16_t *units = memcpy(xcalloc(count, 2), bytes, len);
    uint8_t *out = xcalloc(count, 3);

    if (units[0] != BYTE_ORDER_MARK)
        swab(bytes, units, (ssize_t)len);
    if (len % 2) /* half a character */
        units[count - 1] = 0xfffd;
    for (size_t at = 1; at < count;) {
        ucs4_t character;

        at += (size_t)u16_mbtouc(&character, units + at, count - at);
        used += (size_t)u8_uctomb(out + used, character, 4);
    }
    *decoded_len = used;
    return (char *)out;
}

size_t decode_char(const char *bytes, size_t len, uint32_t *character)
{
    int used = (uint8_t)bytes[0] < 0x80 ? -1 : u8_mbtoucr(character, (const uint8_t *)bytes, len);

    if (used < 0)
        *character = (uint8_t)bytes[0];
    return used < 0 ? 1 : (size_t)used;
}
