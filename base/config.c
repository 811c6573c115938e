#include "base/config.h"

#include <strings.h>

#include "base/file.h"
#include "base/paths.h"

#define CONFIG_BYTES_MAX (1U << 20)
#define KIB 1024U
#define MIB (1024U * KIB)

enum key_type {
    KEY_NUMBER,
    KEY_BYTES,
    KEY_TEXT,
    KEY_LIST
};

/* clang-format off */
#define AT(field) offsetof(struct config, field)
static const struct key {
    const char *name;
    enum key_type type;
    size_t offset;
    uint32_t initial, min, max;
} keys[] = {
    {"grant-min-seconds",        KEY_NUMBER, AT(dns.grant_min_seconds),    3600,     0, 31536000},
    {"max-sandboxes",            KEY_NUMBER, AT(dns.max_sandboxes),        4096,     1, 65536},
    {"max-policy-entries",       KEY_NUMBER, AT(max_policy_entries),       65536,    1, 1000000},
    {"max-policy-bytes",         KEY_BYTES,  AT(max_policy_bytes),         4 * MIB,  1, 32 * MIB},
    {"max-grants",               KEY_NUMBER, AT(dns.max_grants),           4096,     1, 1000000},
    {"dns-queries-per-second",   KEY_NUMBER, AT(dns.queries_per_second),   2000,     1, 1000000000},
    {"dns-new-names-per-minute", KEY_NUMBER, AT(dns.new_names_per_minute), 600,      1, 1000000000},
    {"dns-pending",              KEY_NUMBER, AT(dns.pending),              256,      1, 65536},
    {"dns-tcp-connections",      KEY_NUMBER, AT(dns.tcp_connections),      32,       1, 65536},
    {"dns-cache-bytes",          KEY_BYTES,  AT(dns.cache_bytes),          8 * MIB,  0, 1024 * MIB},
    {"events-per-second",        KEY_NUMBER, AT(events_per_second),        100,      1, 1000000},
    {"log-max-bytes",            KEY_BYTES,  AT(log_max_bytes),            64 * MIB, 4 * KIB, 4095 * MIB},
    {"metrics-interval-seconds", KEY_NUMBER, AT(metrics_interval_seconds), 15,       1, 86400},
    {"upstream",                 KEY_LIST,   AT(upstream),                 0, 0, 0},
    {"defaults",                 KEY_LIST,   AT(defaults),                 0, 0, 0},
    {"permit-capabilities",      KEY_LIST,   AT(permit_capabilities),      0, 0, 0},
    {"ceiling",                  KEY_TEXT,   AT(ceiling),                  0, 0, 0},
    {"metrics-file",             KEY_TEXT,   AT(metrics_file),             0, 0, 0},
    {"resolver-user",            KEY_TEXT,   AT(resolver_user),            0, 0, 0},
    {"runtime",                  KEY_TEXT,   AT(runtime),                  0, 0, 0},
};
/* clang-format on */

static void *field(struct config *config, const struct key *key)
{
    return (char *)config + key->offset;
}

void config_init(struct config *config)
{
    *config = (struct config){0};
    for (const struct key *key = keys; key < keys + COUNT(keys); key++)
        if (key->type <= KEY_BYTES)
            *(uint32_t *)field(config, key) = key->initial;
}

void config_free(struct config *config)
{
    for (const struct key *key = keys; key < keys + COUNT(keys); key++)
        if (key->type >= KEY_TEXT)
            free(*(char **)field(config, key));
    config_init(config);
}

/* Cuts white space, no-break spaces too, from both ends. */
static char *trim(char *text)
{
    for (char *nbsp = text; (nbsp = strstr(nbsp, "\xc2\xa0"));)
        memset(nbsp, ' ', 2);
    text += strspn(text, " \t\r");
    for (size_t len = strlen(text); len > 0 && strchr(" \t\r", text[len - 1]); len--)
        text[len - 1] = '\0';
    return text;
}

static char *unquote(char *text)
{
    size_t len = strlen(text);

    if (len < 2 || !strchr("\"'", text[0]) || strchr(text + 1, text[0]) != text + len - 1)
        return text;
    text[len - 1] = '\0';
    return text + 1;
}

static int parse_value(const struct key *key, const char *value, uint64_t *number)
{
    static const char *const units[] = {"", "K", "M", "G", "B", "KiB", "MiB", "GiB"};
    size_t digits = strspn(value, "0123456789");
    AUTO_FREE char *count = must(strndup(value, digits));
    const char *unit = value + digits + strspn(value + digits, " ");

    for (size_t i = 0; i < (key->type == KEY_BYTES ? COUNT(units) : 1); i++) {
        if (strcasecmp(unit, units[i]) != 0 || parse_number(count, UINT32_MAX, number))
            continue;
        *number <<= 10 * (i % 4);
        return *number < key->min || *number > key->max ? -ERANGE : 0;
    }
    return -EINVAL;
}

/* In a file, a list's lines add up, so that a second `defaults` cannot drop a deny unnoticed. */
static void set_text(char **text, const char *value, bool append)
{
    AUTO_FREE char *old = TAKE(*text);

    if (append && old)
        *text = xasprintf("%s %s", old, value);
    else if (*value)
        *text = xstrdup(value);
}

static int assign(struct config *config, char *line, bool in_file, struct error *error)
{
    AUTO_FREE char *shown = text_escape(line, strnlen(line, 120));
    char *equals = strchr(line, '=');
    const struct key *key = keys;
    uint64_t number = 0;

    if (!equals)
        return fail(error, -EINVAL, "'%s': no '='; write KEY = VALUE", shown);
    *equals = '\0';
    const char *name = trim(line), *value = unquote(trim(equals + 1));

    while (key < keys + COUNT(keys) && strcasecmp(key->name, name) != 0)
        key++;
    if (key == keys + COUNT(keys))
        return fail(error, -EINVAL, "'%s': unknown key; postern.conf(5) lists the keys", shown);
    if (key->type >= KEY_TEXT) {
        set_text(field(config, key), value, in_file && key->type == KEY_LIST);
        return 0;
    }
    if (parse_value(key, value, &number))
        return fail(error, -EINVAL, "'%s': bad value; give a whole number from %u to %u%s", shown,
                    key->min, key->max, key->type == KEY_BYTES ? ", or one with K, M or G" : "");
    *(uint32_t *)field(config, key) = (uint32_t)number;
    return 0;
}

int config_set(struct config *config, const char *assignment, struct error *error)
{
    AUTO_FREE char *line = xstrdup(assignment);

    return assign(config, line, false, error);
}

int config_parse(struct config *config, const char *origin, const char *text, size_t len,
                 struct error *error)
{
    if (memchr(text, '\0', len))
        return fail(error, -EINVAL, "%s: holds NUL bytes; save it as UTF-8", origin);
    AUTO_FREE char *copy = must(strndup(text, len));
    char *rest = copy + (text_starts_with(copy, "\xef\xbb\xbf") ? 3 : 0);
    const char *line_end = strchr(rest, '\n') ? "\n" : "\r";

    for (unsigned number = 1; rest; number++) {
        char *line = strsep(&rest, line_end);

        line[strcspn(line, "#")] = '\0';
        line = trim(line);
        if (*line && assign(config, line, true, error))
            return fail(error, -EINVAL, "%s:%u: %s", origin, number, error->text);
    }
    return 0;
}

int config_read(struct config *config, const char *path, struct error *error)
{
    const char *chosen = path ? path : PATH_CONFIG;
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    int err = file_read(chosen, CONFIG_BYTES_MAX, &text, &len);

    if (err == -ENOENT && !path)
        return 0;
    if (err)
        return fail_errno(error, err, "cannot read %s", chosen);
    return config_parse(config, chosen, text, len, error);
}
