#include "base/config.h"

#include <strings.h>

#include "base/file.h"
#include "base/paths.h"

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
    bool is_live; /* it is read again at each use, and so needs no restart */
} keys[] = {
    {"grant-min-seconds",        KEY_NUMBER, AT(dns.grant_min_seconds),    3600,     0, 31536000, false},
    {"max-sandboxes",            KEY_NUMBER, AT(dns.max_sandboxes),        4096,     1, 65536, false},
    {"max-policy-entries",       KEY_NUMBER, AT(max_policy_entries),       65536,    1, 1000000, true},
    {"max-policy-bytes",         KEY_BYTES,  AT(max_policy_bytes),         4 * MIB,  1, 32 * MIB, true},
    {"max-grants",               KEY_NUMBER, AT(dns.max_grants),           4096,     1, 1000000, false},
    {"dns-queries-per-second",   KEY_NUMBER, AT(dns.queries_per_second),   2000,     1, 1000000000, false},
    {"dns-new-names-per-minute", KEY_NUMBER, AT(dns.new_names_per_minute), 600,      1, 1000000000, false},
    {"dns-pending",              KEY_NUMBER, AT(dns.pending),              256,      1, 65536, false},
    {"dns-tcp-connections",      KEY_NUMBER, AT(dns.tcp_connections),      32,       1, 65536, false},
    {"dns-cache-bytes",          KEY_BYTES,  AT(dns.cache_bytes),          8 * MIB,  0, 1024 * MIB, false},
    {"events-per-second",        KEY_NUMBER, AT(events_per_second),        100,      1, 1000000, false},
    {"log-max-bytes",            KEY_BYTES,  AT(log_max_bytes),            64 * MIB, 4 * KIB, 4095 * MIB, false},
    {"metrics-interval-seconds", KEY_NUMBER, AT(metrics_interval_seconds), 15,       1, 86400, false},
    {"upstream",                 KEY_LIST,   AT(upstream),                 0, 0, 0, false},
    {"defaults",                 KEY_LIST,   AT(defaults),                 0, 0, 0, true},
    {"build-policy",             KEY_LIST,   AT(build_policy),             0, 0, 0, true},
    {"permit-capabilities",      KEY_LIST,   AT(permit_capabilities),      0, 0, 0, true},
    {"ceiling",                  KEY_TEXT,   AT(ceiling),                  0, 0, 0, true},
    {"namespace-ceilings",       KEY_TEXT,   AT(namespace_ceilings),       0, 0, 0, true},
    {"cluster-dns",              KEY_LIST,   AT(cluster_dns),              0, 0, 0, true},
    {"cluster-domain",           KEY_TEXT,   AT(cluster_domain),           0, 0, 0, true},
    {"metrics-file",             KEY_TEXT,   AT(metrics_file),             0, 0, 0, false},
    {"resolver-user",            KEY_TEXT,   AT(resolver_user),            0, 0, 0, false},
    {"weak",                     KEY_TEXT,   AT(weak),                     0, 0, 0, true},
    {"image-policy",             KEY_TEXT,   AT(image_policy),             0, 0, 0, true},
    {"broker-ca-file",           KEY_TEXT,   AT(broker_ca_file),           0, 0, 0, true},
    {"info",                     KEY_TEXT,   AT(info),                     0, 0, 0, true},
    {"log-to",                   KEY_TEXT,   AT(log_to),                   0, 0, 0, false},
    {"reader-group",             KEY_TEXT,   AT(reader_group),             0, 0, 0, false},
    {"runtime",                  KEY_TEXT,   AT(runtime),                  0, 0, 0, true},
};
/* clang-format on */

/* The keys that take only some words. */
static const struct choice {
    size_t offset;
    const char *words[3], *hint;
} choices[] = {
    {AT(weak), {"mark", "refuse"}, "mark or refuse"},
    {AT(image_policy), {"refuse", "trust"}, "refuse or trust"},
    {AT(info), {"on", "off"}, "on or off"},
    {AT(log_to), {"journal", "syslog", "none"}, "journal, syslog or none"},
};

/* NULL if the key can take the value. */
static const char *hint_for(const struct key *key, const char *value)
{
    for (const struct choice *choice = choices; choice < choices + COUNT(choices); choice++) {
        bool is_taken = choice->offset != key->offset;

        for (size_t i = 0; i < COUNT(choice->words); i++)
            is_taken |= config_says(choice->words[i], value);
        if (!is_taken)
            return choice->hint;
    }
    return NULL;
}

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

static bool is_same(const struct key *key, const void *a, const void *b)
{
    if (key->type <= KEY_BYTES)
        return *(const uint32_t *)a == *(const uint32_t *)b;
    const char *left = *(char *const *)a, *right = *(char *const *)b;

    return strcmp(left ? left : "", right ? right : "") == 0;
}

/* `set_on` holds the line of a file on which each key was set. It is NULL for --set. */
static int assign(struct config *config, char *line, unsigned *set_on, unsigned number_of_line,
                  struct error *error)
{
    AUTO_FREE char *shown = text_show(line, strnlen(line, 120));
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
    if (key->type <= KEY_BYTES && parse_value(key, value, &number))
        return fail(error, -EINVAL, "'%s': bad value; give a whole number from %u to %u%s", shown,
                    key->min, key->max, key->type == KEY_BYTES ? ", or one with K, M or G" : "");
    if (hint_for(key, value))
        return fail(error, -EINVAL, "'%s': bad value; give %s", shown, hint_for(key, value));
    const void *given = key->type <= KEY_BYTES ? (void *)&(uint32_t){(uint32_t)number} : &value;

    /* Whoever wrote two ceilings may well have meant both to hold. */
    if (set_on && set_on[key - keys] && key->type != KEY_LIST &&
        !is_same(key, field(config, key), given))
        return fail(error, -EINVAL, "'%s': line %u sets %s too, and only one can hold; remove one",
                    shown, set_on[key - keys], key->name);
    if (set_on)
        set_on[key - keys] = number_of_line;
    if (key->type >= KEY_TEXT)
        set_text(field(config, key), value, set_on && key->type == KEY_LIST);
    else
        *(uint32_t *)field(config, key) = (uint32_t)number;
    return 0;
}

int config_set(struct config *config, const char *assignment, struct error *error)
{
    AUTO_FREE char *line = xstrdup(assignment);

    return assign(config, line, NULL, 0, error);
}

/* As dnsmasq writes it: 192.0.2.53#5353. Turns that into the form with a colon. */
static char *with_port_after_colon(const char *line, const char *hash)
{
    const char *start = hash;

    while (start > line && !strchr(" \t,=\"'", start[-1]))
        start--;
    bool needs_brackets = start[0] != '[' && memchr(start, ':', (size_t)(hash - start));

    return xasprintf(needs_brackets ? "%.*s[%.*s]:%s" : "%.*s%.*s:%s", (int)(start - line), line,
                     (int)(hash - start), start, hash + 1);
}

static bool sets_key(const char *line, const char *name)
{
    return strncasecmp(line, name, strlen(name)) == 0 && strchr(" \t=", line[strlen(name)]);
}

/* A '#' that touches a value starts a comment only where the value could hold none. */
static int drop_comment(char **line, struct error *error)
{
    for (;;) {
        char *hash = strchr(*line, '#'), *quote = strpbrk(*line, "\"'");
        char *closing = quote ? strchr(quote + 1, *quote) : NULL;
        bool is_path = sets_key(*line, "ceiling") || sets_key(*line, "metrics-file") ||
                       sets_key(*line, "runtime") || sets_key(*line, "broker-ca-file") ||
                       sets_key(*line, "namespace-ceilings");

        if (is_path && closing && hash > quote && hash < closing)
            hash = strchr(closing, '#');
        if (!hash)
            return 0;
        bool touches = hash > *line && !strchr(" \t\"'", hash[-1]);

        if (touches && is_path && !strchr(" \t", hash[1]))
            return fail(error, -EINVAL,
                        "this '#' could be part of the path or start a comment; put the path in "
                        "quotes, or a space before the comment");
        if (!touches || !sets_key(*line, "upstream") || hash[1] < '0' || hash[1] > '9') {
            *hash = '\0';
            return 0;
        }
        char *mended = with_port_after_colon(*line, hash);

        free(*line);
        *line = mended;
    }
}

int config_parse(struct config *config, const char *origin, const char *text, size_t len,
                 struct error *error)
{
    if (memchr(text, '\0', len))
        return fail(error, -EINVAL, "%s: holds NUL bytes; save it as UTF-8", origin);
    AUTO_FREE char *copy = must(strndup(text, len));
    char *rest = copy + (text_starts_with(copy, "\xef\xbb\xbf") ? 3 : 0);
    const char *line_end = strchr(rest, '\n') ? "\n" : "\r";
    unsigned set_on[COUNT(keys)] = {0};

    for (unsigned number = 1; rest; number++) {
        AUTO_FREE char *line = xstrdup(trim(strsep(&rest, line_end)));

        if (drop_comment(&line, error) ||
            (*line && assign(config, trim(line), set_on, number, error)))
            return fail(error, -EINVAL, "%s:%u: %s", origin, number, error->text);
    }
    return 0;
}

int config_read(struct config *config, const char *path, struct error *error)
{
    const char *chosen = path ? path : PATH_CONFIG;
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    int err = (path ? file_read_stream : file_read)(chosen, CONFIG_BYTES_MAX, &text, &len);

    if (err == -ENOENT && !path)
        return 0;
    if (err)
        return fail_errno(error, err, "cannot read %s", chosen);
    return config_parse(config, chosen, text, len, error);
}

bool config_says(const char *value, const char *word)
{
    return value && strcasecmp(value, word) == 0;
}

struct texts config_needs_restart(const struct config *running, const struct config *now)
{
    struct texts names = {0};

    for (const struct key *key = keys; key < keys + COUNT(keys); key++)
        if (!key->is_live &&
            !is_same(key, (const char *)running + key->offset, (const char *)now + key->offset))
            ARRAY_ADD(&names, xstrdup(key->name));
    return names;
}

const char *config_build_file(const struct config *config)
{
    return config->build_policy && config->build_policy[0] == '/' ? config->build_policy : NULL;
}
