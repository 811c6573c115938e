#include "truststore/keystore.h"

#include <ctype.h>
#include <sha1.h>

#define START "\xfe\xed\xfe\xed\0\0\0\2" /* the mark of JKS, and its version */
#define START_LEN 8
#define KEY_ENTRY 1
#define TRUSTED_ENTRY 2
#define DATE_LEN 8
/* The password "changeit" in UTF-16, and the words that the format adds to it. */
#define SEAL "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"
/* In PKCS #12, the identifier of a certificate, which two headers of four bytes then wrap. */
#define CERTIFICATE_MARK "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01\xa0\x82"
#define ALIAS_MARK "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x09\x14"

struct reader {
    const char *at, *end; /* the first is NULL after a read past the second */
};

struct writer {
    struct content made;
    FILE *out;
    uint32_t count;
};

static void skip(struct reader *reader, size_t len)
{
    reader->at = reader->at && len <= (size_t)(reader->end - reader->at) ? reader->at + len : NULL;
}

static size_t take_number(struct reader *reader, size_t len)
{
    const uint8_t *bytes = (const uint8_t *)reader->at;
    size_t number = 0;

    skip(reader, len);
    for (size_t i = 0; reader->at && i < len; i++)
        number = number << 8 | bytes[i];
    return number;
}

static void put_number(FILE *out, size_t number, size_t len)
{
    while (len-- > 0)
        fputc((int)(number >> 8 * len & 0xff), out);
}

static void put_sized(FILE *out, size_t size_len, const char *bytes, size_t len)
{
    put_number(out, len, size_len);
    fwrite(bytes, 1, len, out);
}

static void seal_of(const char *bytes, size_t len, uint8_t digest[SHA1_DIGEST_LENGTH])
{
    SHA1_CTX hash;

    SHA1Init(&hash);
    SHA1Update(&hash, (const uint8_t *)SEAL, sizeof(SEAL) - 1);
    SHA1Update(&hash, (const uint8_t *)bytes, len);
    SHA1Final(digest, &hash);
}

static void put_entry(struct writer *writer, const char *alias, const char *der, size_t len)
{
    put_number(writer->out, TRUSTED_ENTRY, 4);
    put_sized(writer->out, 2, alias, strlen(alias));
    put_number(writer->out, 0, DATE_LEN);
    put_sized(writer->out, 2, "X.509", strlen("X.509"));
    put_sized(writer->out, 4, der, len);
    writer->count++;
}

static bool is_jks(const struct content *file)
{
    return file->len >= START_LEN + SHA1_DIGEST_LENGTH && memcmp(file->at, START, START_LEN) == 0;
}

bool keystore_has_own_password(const struct content *file)
{
    uint8_t digest[SHA1_DIGEST_LENGTH];

    if (!is_jks(file))
        return false;
    seal_of(file->at, file->len - sizeof(digest), digest);
    return memcmp(digest, file->at + file->len - sizeof(digest), sizeof(digest)) != 0;
}

/* All but `left_out`. */
static bool copy_jks(const struct content *file, const struct content *left_out,
                     struct writer *writer)
{
    if (!is_jks(file))
        return false;
    struct reader reader = {file->at + START_LEN, file->at + file->len - SHA1_DIGEST_LENGTH};

    for (size_t count = take_number(&reader, 4); count > 0; count--) {
        const char *entry = reader.at;
        size_t kind = take_number(&reader, 4), certificates = 1;

        skip(&reader, take_number(&reader, 2) + DATE_LEN);
        if (kind == KEY_ENTRY) {
            skip(&reader, take_number(&reader, 4));
            certificates = take_number(&reader, 4);
        }
        for (; certificates > 0 && reader.at; certificates--) {
            skip(&reader, take_number(&reader, 2));
            skip(&reader, take_number(&reader, 4));
        }
        if ((kind != KEY_ENTRY && kind != TRUSTED_ENTRY) || !reader.at)
            return false;
        if (!memmem(entry, (size_t)(reader.at - entry), left_out->at, left_out->len))
            writer->count += (uint32_t)fwrite(entry, (size_t)(reader.at - entry), 1, writer->out);
    }
    return reader.at == reader.end;
}

/* Takes a tag and a length of DER, and returns that length. */
static size_t take_header(struct reader *reader)
{
    size_t len = take_number(reader, 2) & 0xff;

    return len > 0x80 ? take_number(reader, len - 0x80) : len;
}

/* Among the attributes that follow a certificate. NULL if it has none, or one that is not ASCII. */
static char *find_alias(struct reader reader)
{
    size_t left = (size_t)(reader.end - reader.at);
    const char *next = memmem(reader.at, left, CERTIFICATE_MARK, strlen(CERTIFICATE_MARK));

    reader.at =
        memmem(reader.at, next ? (size_t)(next - reader.at) : left, ALIAS_MARK, strlen(ALIAS_MARK));
    skip(&reader, strlen(ALIAS_MARK));
    take_header(&reader);
    size_t len = take_header(&reader) / 2;
    AUTO_FREE char *alias = len > 0 && len <= UINT16_MAX ? xcalloc(len + 1, 1) : NULL;

    for (size_t i = 0; alias && i < len; i++) {
        size_t character = take_number(&reader, 2);

        if (character == 0 || character > 0x7f)
            return NULL;
        alias[i] = (char)tolower((int)character);
    }
    return TAKE(alias);
}

static bool copy_pkcs12(const struct content *file, struct writer *writer)
{
    struct reader reader = {file->at, file->at + file->len};

    while (reader.at && (reader.at = memmem(reader.at, (size_t)(reader.end - reader.at),
                                            CERTIFICATE_MARK, strlen(CERTIFICATE_MARK)))) {
        skip(&reader, strlen(CERTIFICATE_MARK) + 4);
        size_t len = take_number(&reader, 2);
        const char *der = reader.at;

        skip(&reader, len);
        if (!reader.at)
            return false;
        AUTO_FREE char *alias = find_alias(reader) ?: xasprintf("root-%u", writer->count);

        put_entry(writer, alias, der, len);
    }
    return writer->count > 0;
}

static bool rewrite(const struct content *file, const struct content *certificate, bool adds,
                    struct content *result)
{
    struct writer writer = {0};
    uint8_t digest[SHA1_DIGEST_LENGTH] = {0};

    writer.out = must(open_memstream(&writer.made.at, &writer.made.len));
    fwrite(START "\0\0\0", 1, START_LEN + 4, writer.out);
    bool is_read = adds && file->at[0] == 0x30 ? copy_pkcs12(file, &writer)
                                               : copy_jks(file, certificate, &writer);

    if (adds)
        put_entry(&writer, "postern-sandbox", certificate->at, certificate->len);
    fwrite(digest, 1, sizeof(digest), writer.out);
    char *made = must(fclose(writer.out) == 0 ? writer.made.at : NULL);
    size_t sealed_len = writer.made.len - sizeof(digest);

    memcpy(made + START_LEN, &(uint32_t){htobe32(writer.count)}, 4);
    seal_of(made, sealed_len, (uint8_t *)made + sealed_len);
    if (is_read)
        *result = writer.made;
    else
        free(made);
    return is_read;
}

bool keystore_add(const struct content *file, const struct content *certificate,
                  struct content *with)
{
    return rewrite(file, certificate, true, with);
}

bool keystore_remove(const struct content *file, const struct content *certificate,
                     struct content *without)
{
    return rewrite(file, certificate, false, without);
}
