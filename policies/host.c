/* The host in an entry: an address, a network, a name or a wildcard. */
#include <ctype.h>
#include <idn2.h>

#include "policies/entry.h"
#include "policies/suffixes.h"

#define DIGITS "0123456789"
#define LABEL_CHARS "abcdefghijklmnopqrstuvwxyz" DIGITS "-_"

static bool holds_only(const char *text, const char *characters)
{
    return text[strspn(text, characters)] == '\0';
}

static int parse_prefix_length(const char *text, bool is_dotted, struct rule *rule,
                               struct error *error)
{
    unsigned max = is_dotted ? 32 : 128;
    uint64_t bits;

    if (parse_number(text, max, &bits) < 0)
        return fail(error, -EINVAL,
                    "not a prefix length; write /0 to /%u, and ports as in 192.0.2.1:443/tcp or "
                    "[2001:db8::1]:443/tcp",
                    max);
    rule->prefix_bits = (uint8_t)(bits + 128 - max);
    return 0;
}

/* Resolvers read "10.1", "010.0.0.1" and "0x7f.1" as addresses, and not all as the same one. */
static bool resembles_address(const char *name)
{
    const char *dot = strrchr(name, '.');
    const char *last = dot ? dot + 1 : name;

    if (isdigit((unsigned char)name[0]) && holds_only(name, DIGITS ".-*"))
        return true;
    if (text_starts_with(last, "0x"))
        return holds_only(last + 2, DIGITS "abcdef");
    return last[0] && holds_only(last, DIGITS);
}

static int refuse_lookalike(const char *name, struct error *error)
{
    if (holds_only(name, DIGITS))
        return fail(error, -EINVAL,
                    "a number is neither a name nor an address; write each port with its host, "
                    "as in example.com:80,example.com:443");
    return fail(error, -EINVAL,
                "this only resembles an address; write four numbers from 0 to 255 without leading "
                "zeros, as in 192.0.2.7 or 192.0.2.0/24");
}

/* Names what was probably meant, for text that is neither an address nor made like a name. */
static int check_characters(const char *text, struct error *error)
{
    if (strpbrk(text, "^$\\()|{}?") || strstr(text, ".+") || text_starts_with(text, ".*") ||
        (strchr(text, '[') && !strchr(text, ':')))
        return fail(error, -EINVAL,
                    "regular expressions and bracketed lists are not supported; write each name, "
                    "or a wildcard such as *.example.com");
    if (strchr(text, ';'))
        return fail(error, -EINVAL, "a semicolon separates nothing; use a comma, or # to comment");
    if (strchr(text, '+'))
        return fail(error, -EINVAL, "not a flag; +private and +unchecked go last, after any port");
    if (strchr(text, '@'))
        return fail(
            error, -EINVAL,
            "a user name cannot be enforced; without it, the entry would be for every user");
    if (strchr(text, ':'))
        return fail(error, -EINVAL,
                    "not an IPv6 address; write 2001:db8::1, or [2001:db8::1]:443 with a port");
    if (text[0] == '-')
        return fail(error, -EINVAL, "a name cannot start with a dash; put a space after a YAML -");
    if (text[0] == '\0')
        return fail(error, -EINVAL, "the host is missing; write the entry without spaces");
    return 0;
}

static bool is_ascii(const char *text)
{
    while (*text && isascii(*text))
        text++;
    return *text == '\0';
}

static int parse_name(const char *text, struct entry *entry, struct error *error)
{
    AUTO_FREE char *converted = NULL;
    int r = is_ascii(text) ? IDN2_OK
                           : idn2_lookup_u8((const uint8_t *)text, (uint8_t **)&converted,
                                            IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);

    if (r != IDN2_OK)
        return fail(error, -EINVAL,
                    "not an international name (%s); save it as UTF-8, or write its xn-- form",
                    idn2_strerror(r));
    if (converted)
        text = converted;
    if (resembles_address(text))
        return refuse_lookalike(text, error);
    if (strchr(text, '*'))
        return fail(error, -EINVAL,
                    "a star may stand only in the first label; write an entry for each name, or "
                    "for each domain that the first label is in");
    if (!text_copy(entry->name, sizeof(entry->name), text) || !name_is_plain(entry->name) ||
        text[0] == '-')
        return fail(error, -EINVAL,
                    "not a host name; use letters, digits, - and _, in labels of 1 to 63 "
                    "characters and 253 in all");
    entry->rule.name = entry->name;
    return 0;
}

static int parse_first_label(const char *label, struct entry *entry, struct error *error)
{
    if (label[0] == '\0') {
        entry->rule.kind = RULE_SUBTREE;
    } else if (strcmp(label, "*") == 0 || strcmp(label, "**") == 0) {
        entry->rule.kind = RULE_SUBDOMAINS;
    } else if (holds_only(label, LABEL_CHARS "*") && !strstr(label, "**") &&
               strlen(label) + 1 + strlen(entry->name) <= NAME_LEN_MAX &&
               text_copy(entry->glob, sizeof(entry->glob), label)) {
        entry->rule.kind = RULE_GLOB;
        entry->rule.glob = entry->glob;
    } else {
        return fail(error, -EINVAL,
                    "not a pattern; use single stars among at most 63 ASCII letters, digits, - "
                    "and _, as in eu-*.example.com");
    }
    return 0;
}

static int parse_wildcard(char *text, struct entry *entry, struct error *error)
{
    const char *label = strsep(&text, ".");

    if (!text || text[0] == '\0')
        return fail(error, -EINVAL, "a wildcard needs a domain; write it as in *.example.com");

    int r = parse_name(text, entry, error);

    if (r < 0)
        return r;
    bool is_open = entry->is_typed
                       ? !suffix_takes_wildcard(entry->name)
                       : !strchr(entry->name, '.') && !suffix_is_private_use(entry->name);

    if (!entry->rule.deny && is_open)
        return fail(error, -EINVAL,
                    "a wildcard directly over '%s' covers names that anyone can register; put it "
                    "over a domain, as in *.example.%s",
                    entry->name, entry->name);
    return parse_first_label(label, entry, error);
}

static int parse_name_or_wildcard(char *text, struct entry *entry, struct error *error)
{
    size_t len = strlen(text);

    if (len > 1 && text[len - 1] == '.')
        text[len - 1] = '\0';
    if (resembles_address(text))
        return refuse_lookalike(text, error);
    if (text[0] == '.' || memchr(text, '*', strcspn(text, ".")))
        return parse_wildcard(text, entry, error);
    entry->rule.kind = RULE_NAME;
    return parse_name(text, entry, error);
}

int host_parse(char *text, struct entry *entry, struct error *error)
{
    struct rule *rule = &entry->rule;
    char *host = strsep(&text, "/");

    if (addr_parse(host, &rule->addr) == 0) {
        rule->kind = RULE_ADDRESS;
        rule->prefix_bits = 128;
        return text ? parse_prefix_length(text, !strchr(host, ':'), rule, error) : 0;
    }
    if (text && host[0] == '\0')
        return fail(error, -EINVAL,
                    "neither a regular expression, a file nor a // comment is an entry; use "
                    "*.example.com, --policy FILE or #");

    int r = check_characters(host, error);

    if (r == 0 && strcmp(host, "*") == 0)
        rule->kind = RULE_ANY;
    else if (r == 0)
        r = parse_name_or_wildcard(host, entry, error);
    if (r < 0 || !text)
        return r;
    if (strcmp(text, "tcp") == 0 || strcmp(text, "udp") == 0)
        return fail(error, -EINVAL, "a protocol needs a port; write :*/%s for every port", text);
    return fail(error, -EINVAL, "a path needs a URL; start the entry with https://");
}
