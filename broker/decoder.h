/* Undoes a Content-Encoding, a piece at a time, so that no body can grow faster than it is read. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* Their windows take up to 16 MiB each, against the 32 KiB of gzip. */
#define LARGE_DECODERS_MAX 8

struct decoder;

/* For gzip, deflate, br or zstd. NULL for any other, and past LARGE_DECODERS_MAX. */
struct decoder *decoder_new(const char *coding);
void decoder_free(struct decoder **decoder);
/*
 * Moves `in` past what it has used, and returns how much it has put out; or -1 for bad input. It
 * may have more to give with no more input, as long as it fills `out`.
 */
ssize_t decoder_run(struct decoder *decoder, const char **in, size_t *in_len, char *out,
                    size_t size);
/* Whether the input may end here. */
bool decoder_is_at_end(const struct decoder *decoder);
/* About how much memory it may hold. */
size_t decoder_weight(const struct decoder *decoder);
