#include "broker/ledger.h"

#include <sha2.h>

#include "protocol/broker_link.h"

#define WAYS 8

struct entry {
    uint8_t digest[16];
};

/* An entry's digest chooses its row. The one that was used last comes first. */
struct ledger_row {
    struct entry entries[WAYS];
};

#define ROWS (BROKER_LEDGER_BYTES / sizeof(struct ledger_row))

static struct ledger_row own_rows[ROWS], *rows = own_rows;

void ledger_open(void *shared)
{
    rows = shared;
}

static bool use(const char *placeholder, const char *kind, const char *text, bool adds)
{
    const char *parts[] = {placeholder, kind, text};
    uint8_t digest[SHA256_DIGEST_LENGTH];
    struct entry wanted;
    SHA2_CTX hash;
    size_t way = 0;

    SHA256Init(&hash);
    for (size_t i = 0; i < COUNT(parts); i++)
        SHA256Update(&hash, (const uint8_t *)parts[i], strlen(parts[i]) + 1);
    SHA256Final(digest, &hash);
    memcpy(&wanted, digest, sizeof(wanted));
    struct entry *entries = rows[(size_t)(digest[30] << 8 | digest[31]) % ROWS].entries;

    while (way < WAYS && memcmp(&entries[way], &wanted, sizeof(wanted)) != 0)
        way++;
    if (way == WAYS && !adds)
        return false;
    memmove(entries + 1, entries, (way < WAYS ? way : WAYS - 1) * sizeof(wanted));
    entries[0] = wanted;
    return true;
}

void ledger_add(const char *placeholder, const char *kind, const char *text)
{
    use(placeholder, kind, text, true);
}

bool ledger_has(const char *placeholder, const char *kind, const char *text)
{
    return use(placeholder, kind, text, false);
}
