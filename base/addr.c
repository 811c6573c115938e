#include "base/addr.h"

#include <arpa/inet.h>
#include <net/if.h>

#include "base/util.h"

int addr_parse(const char *text, struct addr *addr)
{
    struct in_addr v4;
    struct addr v6;

    if (inet_pton(AF_INET, text, &v4) == 1)
        *addr = addr_from_v4(v4.s_addr);
    else if (inet_pton(AF_INET6, text, v6.bytes) == 1)
        *addr = v6;
    else
        return -EINVAL;
    return 0;
}

const char *addr_format(const struct addr *addr, char text[ADDR_TEXT_SIZE])
{
    if (addr_is_v4(addr))
        inet_ntop(AF_INET, &addr->words[3], text, ADDR_TEXT_SIZE);
    else
        inet_ntop(AF_INET6, addr->bytes, text, ADDR_TEXT_SIZE);
    return text;
}

static enum guard guard_v4(uint32_t ip)
{
    /* 0/8, loopback, link-local; multicast, reserved and broadcast. */
    if (ip >> 24 == 0 || ip >> 24 == 127 || ip >> 16 == 0xa9fe || ip >> 28 >= 0xe)
        return GUARD_SPECIAL;
    /* 10/8, 172.16/12, 192.168/16, 100.64/10. */
    if (ip >> 24 == 10 || ip >> 20 == 0xac1 || ip >> 16 == 0xc0a8 || ip >> 22 == 0x6440 >> 6)
        return GUARD_PRIVATE;
    return GUARD_NONE;
}

enum guard addr_guard(const struct addr *addr)
{
    struct addr inner = addr_unwrap(addr);
    uint32_t top = ntohl(inner.words[0]) >> 16;

    if (addr_is_v4(&inner))
        return guard_v4(ntohl(inner.words[3]));
    /* ::/96 holds ::, ::1 and the obsolete IPv4-compatible form; then fe80::/10 and ff00::/8. */
    if ((inner.words[0] | inner.words[1] | inner.words[2]) == 0 || top >> 6 == 0xfe80 >> 6 ||
        top >> 8 == 0xff)
        return GUARD_SPECIAL;
    /* Unique local, and the obsolete site-local. */
    return top >> 9 == 0xfc00 >> 9 || top >> 6 == 0xfec0 >> 6 ? GUARD_PRIVATE : GUARD_NONE;
}

/* Cuts "HOST", "HOST:PORT" or "[HOST]:PORT" in place. NULL if it is none of them. */
static char *split_port(char *text, char **port)
{
    char *colon = strrchr(text, ':');

    *port = NULL;
    if (text[0] == '[') {
        char *close = strchr(text, ']');

        if (!close || (close[1] != '\0' && close[1] != ':'))
            return NULL;
        *port = close[1] ? close + 2 : NULL;
        *close = '\0';
        return text + 1;
    }
    if (colon && colon == strchr(text, ':')) {
        *colon = '\0';
        *port = colon + 1;
    }
    return text;
}

int endpoint_parse(const char *text, uint16_t default_port, struct endpoint *endpoint)
{
    char copy[ADDR_TEXT_SIZE + IF_NAMESIZE + 10];
    struct endpoint parsed = {0};
    uint64_t port = default_port, scope_id = 0;
    char *port_text = NULL;
    char *host = text_copy(copy, sizeof(copy), text) ? split_port(copy, &port_text) : NULL;
    char *scope = host ? strchr(host, '%') : NULL;

    if (!host || (port_text && (parse_number(port_text, UINT16_MAX, &port) || port == 0)))
        return -EINVAL;
    if (scope) {
        *scope++ = '\0';
        if (parse_number(scope, UINT32_MAX, &scope_id))
            scope_id = if_nametoindex(scope);
        if (scope_id == 0)
            return -ENODEV;
    }
    if (addr_parse(host, &parsed.addr))
        return -EINVAL;
    parsed.port = (uint16_t)port;
    parsed.scope_id = (uint32_t)scope_id;
    *endpoint = parsed;
    return 0;
}

int endpoint_compare(const struct endpoint *a, const struct endpoint *b)
{
    return memcmp(&a->addr, &b->addr, sizeof(a->addr)) ?: a->port - b->port ?: (a->scope_id > b->scope_id) - (a->scope_id < b->scope_id);
}

socklen_t endpoint_to_sockaddr(const struct endpoint *endpoint, struct sockaddr_storage *out)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(endpoint->port)};
    struct sockaddr_in6 v6 = {
        .sin6_family = AF_INET6, .sin6_port = v4.sin_port, .sin6_scope_id = endpoint->scope_id};

    if (addr_is_v4(&endpoint->addr)) {
        v4.sin_addr.s_addr = endpoint->addr.words[3];
        memcpy(out, &v4, sizeof(v4));
        return sizeof(v4);
    }
    memcpy(&v6.sin6_addr, endpoint->addr.bytes, sizeof(v6.sin6_addr));
    memcpy(out, &v6, sizeof(v6));
    return sizeof(v6);
}

int endpoint_from_sockaddr(const struct sockaddr *from, struct endpoint *endpoint)
{
    const struct sockaddr_in *v4 = (const struct sockaddr_in *)from;
    const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)from;

    if (from->sa_family == AF_INET) {
        *endpoint = (struct endpoint){addr_from_v4(v4->sin_addr.s_addr), ntohs(v4->sin_port), 0};
    } else if (from->sa_family == AF_INET6) {
        *endpoint = (struct endpoint){.port = ntohs(v6->sin6_port), .scope_id = v6->sin6_scope_id};
        memcpy(endpoint->addr.bytes, &v6->sin6_addr, sizeof(endpoint->addr.bytes));
    } else {
        return -EAFNOSUPPORT;
    }
    return 0;
}

/* The resolver asks this for each query, and strspn() would build a table for each label. */
static bool is_plain(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_';
}

bool name_is_plain(const char *name)
{
    if (strlen(name) > NAME_LEN_MAX)
        return false;
    for (;;) {
        size_t len = 0;

        while (is_plain(name[len]))
            len++;
        if (len == 0 || len > LABEL_LEN_MAX)
            return false;
        if (name[len] != '.')
            return name[len] == '\0';
        name += len + 1;
    }
}

bool name_is_local(const char *name)
{
    static const char *const suffixes[] = {".internal", ".local", ".lan", ".home.arpa"};

    for (size_t i = 0; i < COUNT(suffixes); i++)
        if (text_ends_with(name, suffixes[i]))
            return true;
    return name[0] != '\0' && !strchr(name, '.');
}

void name_pack(const char *text, struct name *name)
{
    size_t len = strnlen(text, NAME_LEN_MAX);

    *name = (struct name){.len = (uint8_t)len};
    for (size_t i = 0; i < len; i++)
        name->reversed[i] = text[len - 1 - i];
}

const char *name_unpack(const struct name *name, char text[NAME_LEN_MAX + 1])
{
    size_t len = name->len < NAME_LEN_MAX ? name->len : NAME_LEN_MAX;

    for (size_t i = 0; i < len; i++)
        text[i] = name->reversed[len - 1 - i];
    text[len] = '\0';
    return text;
}
