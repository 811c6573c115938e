#include "truststore/formats.h"

#include <ctype.h>
#include <fnmatch.h>
#include <resolv.h>
#include <sha1.h>

#include "truststore/keystore.h"

#define BEGIN "-----BEGIN "
#define END "-----END "
#define NAME_START "Postern sandbox "
#define NAME_LEN (sizeof(NAME_START) - 1 + 16)

static char *pem, *hash_name;
static struct content der;
static const char *name; /* in `der` */

/* The first block of PEM. Returns where it starts, or NULL. `decoded` is empty if it is unsound. */
static const char *next_block(const char *text, const char **after, struct content *decoded)
{
    const char *start = strstr(text, BEGIN), *body = start ? strchr(start, '\n') : NULL;
    const char *end = body ? strstr(body, END) : NULL;

    if (!end)
        return NULL;
    AUTO_FREE char *encoded = must(strndup(body, (size_t)(end - body)));

    decoded->at = xcalloc((size_t)(end - body) + 1, 1);
    int len = b64_pton(encoded, (uint8_t *)decoded->at, (size_t)(end - body));

    decoded->len = len < 0 ? 0 : (size_t)len;
    end += strcspn(end, "\n");
    *after = end + (*end == '\n');
    return start;
}

/* The digest is of its name's one part, as a UTF8String in lower case. */
static char *make_hash_name(void)
{
    uint8_t part[11 + NAME_LEN] = {0x31, NAME_LEN + 9, 0x30,    NAME_LEN + 7, 6, 3, 0x55, 4,
                                   3,    0x0c,         NAME_LEN};
    uint8_t digest[SHA1_DIGEST_LENGTH];
    SHA1_CTX hash;

    for (size_t i = 0; i < NAME_LEN; i++)
        part[sizeof(part) - NAME_LEN + i] = (uint8_t)tolower((unsigned char)name[i]);
    SHA1Init(&hash);
    SHA1Update(&hash, part, sizeof(part));
    SHA1Final(digest, &hash);
    return xasprintf("%02x%02x%02x%02x.0", digest[3], digest[2], digest[1], digest[0]);
}

bool authority_set(const char *text)
{
    const char *after = NULL;

    pem = xstrdup(text);
    name = next_block(pem, &after, &der) ? memmem(der.at, der.len, NAME_START, strlen(NAME_START))
                                         : NULL;
    hash_name = name && name + NAME_LEN <= der.at + der.len ? make_hash_name() : NULL;
    return hash_name;
}

const char *authority_pem(void)
{
    return pem;
}

const char *authority_hash_name(void)
{
    return hash_name;
}

bool authority_owns(const char *path)
{
    return fnmatch("*postern[-_]sandbox*", path, FNM_CASEFOLD) == 0 ||
           strncmp(basename(path), hash_name, strlen(hash_name) - 1) == 0;
}

/* Debian builds its next one in the second of these, which so has the authority when it comes. */
bool formats_is_bundle(const char *file)
{
    static const char *const names[] = {"ca-certificates.crt",
                                        "ca-certificates.crt.new",
                                        "tls-ca-bundle.pem",
                                        "ca-bundle.crt",
                                        "ca-bundle.trust.crt",
                                        "ca-bundle.pem",
                                        "cacerts"};

    for (size_t i = 0; i < COUNT(names); i++)
        if (strcmp(file, names[i]) == 0)
            return true;
    return false;
}

static bool holds_der(const struct content *content)
{
    return memmem(content->at, content->len, der.at, der.len);
}

/* Fedora's tools put a comment with its name before each block, and a blank line after it. */
static struct content without_blocks(const struct content *file)
{
    struct content kept = {0};
    FILE *out = must(open_memstream(&kept.at, &kept.len));
    const char *copied = file->at;

    for (const char *at = file->at, *start;;) {
        AUTO(content_free) struct content block = {0};

        if (!(start = next_block(at, &at, &block)))
            break;
        if (!holds_der(&block))
            continue;
        size_t comment = strlen("# \n") + NAME_LEN;
        bool has_comment = (size_t)(start - copied) >= comment &&
                           memcmp(start - NAME_LEN - 1, name, NAME_LEN) == 0;

        fwrite(copied, 1, (size_t)(start - copied) - (has_comment ? comment : 0), out);
        copied = at += has_comment && *at == '\n';
    }
    fwrite(copied, 1, (size_t)(file->at + file->len - copied), out);
    must(fclose(out) == 0 ? kept.at : NULL);
    return kept;
}

/* First, so that the file's own last line needs no line break. */
bool formats_add(const struct content *file, struct content *with)
{
    if (strlen(file->at) < file->len)
        return !holds_der(file) && !keystore_has_own_password(file) &&
               keystore_add(file, &der, with);
    AUTO(content_free) struct content others = without_blocks(file);

    if (others.len < file->len || !strstr(file->at, BEGIN))
        return false;
    with->at = xasprintf("%s%s", pem, file->at);
    with->len = strlen(with->at);
    return true;
}

bool formats_remove(const struct content *file, const struct content *replaced,
                    struct content *without)
{
    /* A keystore comes out with the default password. That is better than its loss. */
    if (holds_der(file))
        return !(keystore_has_own_password(file) && keystore_has_own_password(replaced)) &&
               keystore_remove(file, &der, without);
    *without = without_blocks(file);
    if (without->len > 0 || file->len == 0)
        return true;
    content_free(without);
    return false;
}
