/* From a file's bytes to UTF-8. */
#pragma once

#include "base/util.h"

/*
 * Returns UTF-8 for text that starts with a UTF-16 byte order mark, and NULL for any other, which
 * is to be read as it is. The caller frees it.
 */
char *decode_utf16(const char *bytes, size_t len, size_t *decoded_len);
/*
 * The first character of `len` bytes, at least one, and its length. A byte that starts no UTF-8
 * sequence is read as Latin-1.
 */
size_t decode_char(const char *bytes, size_t len, uint32_t *character);
