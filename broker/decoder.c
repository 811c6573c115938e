#include "broker/decoder.h"

#include <brotli/decode.h>
#include <zstd.h>
#define ZLIB_CONST
#include <zlib.h>

#define ZSTD_WINDOW_BITS 23 /* RFC 9659 */
#define ZLIB_OR_GZIP (MAX_WBITS + 32)
#define GZIP_FIRST_BYTE 0x1f

struct decoder {
    BrotliDecoderState *brotli;
    ZSTD_DStream *zstd;
    z_stream zlib; /* if it is neither of those */
    bool has_begun, is_at_end;
};

static size_t large_count;

struct decoder *decoder_new(const char *coding)
{
    bool is_brotli = strcasecmp(coding, "br") == 0, is_zstd = strcasecmp(coding, "zstd") == 0;
    bool is_zlib = strcasecmp(coding, "gzip") == 0 || strcasecmp(coding, "x-gzip") == 0 ||
                   strcasecmp(coding, "deflate") == 0;

    if (!is_zlib && !((is_brotli || is_zstd) && large_count < LARGE_DECODERS_MAX))
        return NULL;
    struct decoder *decoder = xcalloc(1, sizeof(*decoder));

    decoder->is_at_end = true; /* an empty body has no coding to undo */
    large_count += !is_zlib;
    if (is_brotli)
        decoder->brotli = must(BrotliDecoderCreateInstance(NULL, NULL, NULL));
    else if (is_zstd)
        ZSTD_DCtx_setParameter(decoder->zstd = must(ZSTD_createDStream()), ZSTD_d_windowLogMax,
                               ZSTD_WINDOW_BITS);
    else if (inflateInit2(&decoder->zlib, ZLIB_OR_GZIP) != Z_OK)
        must(NULL);
    return decoder;
}

void decoder_free(struct decoder **decoder)
{
    AUTO_FREE struct decoder *gone = TAKE(*decoder);

    if (!gone)
        return;
    large_count -= gone->brotli || gone->zstd;
    BrotliDecoderDestroyInstance(gone->brotli);
    ZSTD_freeDStream(gone->zstd);
    inflateEnd(&gone->zlib);
}

static ssize_t run_brotli(struct decoder *decoder, const char **in, size_t *in_len, char *out,
                          size_t size)
{
    size_t room = size;
    BrotliDecoderResult result = BrotliDecoderDecompressStream(
        decoder->brotli, in_len, (const uint8_t **)in, &room, (uint8_t **)&out, NULL);

    decoder->is_at_end = result == BROTLI_DECODER_RESULT_SUCCESS;
    return result == BROTLI_DECODER_RESULT_ERROR || (decoder->is_at_end && *in_len > 0)
               ? -1
               : (ssize_t)(size - room);
}

static ssize_t run_zstd(struct decoder *decoder, const char **in, size_t *in_len, char *out,
                        size_t size)
{
    ZSTD_inBuffer input = {*in, *in_len, 0};
    ZSTD_outBuffer output = {out, size, 0};
    size_t result = ZSTD_decompressStream(decoder->zstd, &output, &input);

    *in += input.pos;
    *in_len -= input.pos;
    decoder->is_at_end = result == 0;
    return ZSTD_isError(result) ? -1 : (ssize_t)output.pos;
}

static ssize_t run_zlib(struct decoder *decoder, const char **in, size_t *in_len, char *out,
                        size_t size)
{
    z_stream *stream = &decoder->zlib;
    uint8_t first = *in_len > 0 ? (uint8_t)**in : 0;

    /* Some servers leave zlib's header out of `deflate`. A gzip file may have several members. */
    if (!decoder->has_begun && first != GZIP_FIRST_BYTE && (first & 0x8f) != Z_DEFLATED)
        inflateReset2(stream, -MAX_WBITS);
    else if (decoder->is_at_end)
        inflateReset(stream);
    decoder->has_begun = true;
    stream->next_in = (const uint8_t *)*in;
    stream->avail_in = (uInt)*in_len;
    stream->next_out = (uint8_t *)out;
    stream->avail_out = (uInt)size;
    int result = inflate(stream, Z_SYNC_FLUSH);

    *in = (const char *)stream->next_in;
    *in_len = stream->avail_in;
    decoder->is_at_end = result == Z_STREAM_END;
    return result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR
               ? (ssize_t)(size - stream->avail_out)
               : -1;
}

ssize_t decoder_run(struct decoder *decoder, const char **in, size_t *in_len, char *out,
                    size_t size)
{
    if (decoder->is_at_end && *in_len == 0)
        return 0;
    return (decoder->brotli ? run_brotli
            : decoder->zstd ? run_zstd
                            : run_zlib)(decoder, in, in_len, out, size);
}

size_t decoder_weight(const struct decoder *decoder)
{
    return decoder->brotli || decoder->zstd ? 1U << ZSTD_WINDOW_BITS : 1U << MAX_WBITS;
}

bool decoder_is_at_end(const struct decoder *decoder)
{
    return decoder->is_at_end;
}
