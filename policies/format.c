/* The normal form of a policy, which reads back as the same policy. */
#include <inttypes.h>

#include "policies/paths.h"
#include "policies/policy.h"

#define HOST_TEXT_SIZE (NAME_LEN_MAX + sizeof("*."))
#define PORTS_TEXT_SIZE sizeof(":65535-65535/tcp")
#define FLAGS_TEXT_SIZE sizeof("+get+head+post+put+patch+delete+options+read+inspect")
#define LIMIT_TEXT_SIZE sizeof("+upload=18446744073709551615/4294967295s")

static void format_network(const struct rule *rule, char text[HOST_TEXT_SIZE])
{
    bool is_v4 = addr_is_v4(&rule->addr);
    bool bracketed = !is_v4 && rule->protocols != PROTOCOL_ALL;
    char address[ADDR_TEXT_SIZE];
    char length[sizeof("/-128")] = "";

    if (rule->prefix_bits < 128)
        snprintf(length, sizeof(length), "/%d", rule->prefix_bits - (is_v4 ? 96 : 0));
    snprintf(text, HOST_TEXT_SIZE, "%s%s%s%s", bracketed ? "[" : "",
             addr_format(&rule->addr, address), length, bracketed ? "]" : "");
}

static void format_host(const struct rule *rule, char text[HOST_TEXT_SIZE])
{
    static const char *const starts[] = {
        [RULE_AUDIT] = "mode=audit",
        [RULE_BARE_SUBTREE] = "bare-names=subtree",
        [RULE_BROKER] = "broker=on",
        [RULE_ANY] = "*",
        [RULE_NAME] = "",
        [RULE_SUBDOMAINS] = "*.",
        [RULE_SUBTREE] = ".",
    };

    if (rule->kind == RULE_ADDRESS)
        format_network(rule, text);
    else if (rule->kind == RULE_GLOB)
        snprintf(text, HOST_TEXT_SIZE, "%s.%s", rule->glob, rule->name);
    else
        snprintf(text, HOST_TEXT_SIZE, "%s%s", starts[rule->kind], rule->name ? rule->name : "");
}

static void format_ports(const struct rule *rule, char text[PORTS_TEXT_SIZE])
{
    const char *protocol = rule->protocols == PROTOCOL_TCP   ? "/tcp"
                           : rule->protocols == PROTOCOL_UDP ? "/udp"
                                                             : "";

    if (rule->port_min == 0)
        snprintf(text, PORTS_TEXT_SIZE, "%s%s", protocol[0] ? ":*" : "", protocol);
    else if (rule->port_min == rule->port_max)
        snprintf(text, PORTS_TEXT_SIZE, ":%u%s", rule->port_min, protocol);
    else
        snprintf(text, PORTS_TEXT_SIZE, ":%u-%u%s", rule->port_min, rule->port_max, protocol);
}

/* Each number in its largest whole unit. */
static void format_limit(const struct rule *rule, char text[LIMIT_TEXT_SIZE])
{
    static const char *const sizes[] = {"", "K", "M", "G", "T"};
    static const uint32_t seconds[] = {86400, 3600, 60, 1};
    uint64_t amount = rule->upload;
    size_t size = 0, time = 0;

    for (; size + 1 < COUNT(sizes) && amount % 1024 == 0; size++)
        amount /= 1024;
    while (rule->period_s % seconds[time])
        time++;
    snprintf(text, LIMIT_TEXT_SIZE,
             rule->period_s ? "+upload=%" PRIu64 "%s/%u%c" : "+upload=%" PRIu64 "%s", amount,
             sizes[size], rule->period_s / seconds[time], "dhms"[time]);
}

/* The flags that are the broker's business. */
static void format_flags(const struct rule *rule, char text[FLAGS_TEXT_SIZE])
{
    *text = '\0';
    for (size_t i = 0; i < COUNT(method_names); i++)
        if (rule->methods & 1U << i)
            text = stpcpy(stpcpy(text, "+"), method_names[i]);
    text = stpcpy(text, rule->inspects ? "+inspect" : rule->is_proxy ? "+proxy" : "");
    stpcpy(text, rule->has_secret ? "+secret" : "");
}

/* Returns what stands before the host, and leaves out of `ports` what need not be said. */
static const char *shorten_for_broker(const struct rule *rule, char ports[PORTS_TEXT_SIZE])
{
    bool is_one = !rule->deny && rule->port_min == rule->port_max;
    bool is_http = is_one && rule->port_min == PORT_HTTP;

    if (rule->path)
        ports[strcspn(ports, "/")] = '\0';
    if ((rule->deny && rule_forces(rule) && !rule->port_min) ||
        (rule->path && is_one && (is_http || rule->port_min == PORT_HTTPS)))
        ports[0] = '\0';
    return !rule->path ? "" : is_http ? "http://" : "https://";
}

const char *rule_format(const struct rule *rule, char text[RULE_TEXT_SIZE])
{
    char host[HOST_TEXT_SIZE];
    char ports[PORTS_TEXT_SIZE];
    char flags[FLAGS_TEXT_SIZE];
    char limit[LIMIT_TEXT_SIZE] = "";
    char path[RULE_PATH_LEN_MAX + 1];

    if (rule->upload)
        format_limit(rule, limit);
    format_host(rule, host);
    path_format(rule->path ?: "", path);
    format_ports(rule, ports);
    format_flags(rule, flags);
    const char *scheme = shorten_for_broker(rule, ports);
    const char *parts[] = {rule->deny ? "!" : "",
                           scheme,
                           host,
                           ports,
                           path,
                           flags,
                           rule->allow_private ? "+private" : "",
                           rule->unchecked ? "+unchecked" : "",
                           limit};
    char *end = text;

    /* One snprintf() of them all would be a tenth of the work on a long policy. */
    for (size_t i = 0; i < COUNT(parts); i++)
        end = mempcpy(end, parts[i], strnlen(parts[i], (size_t)(text + RULE_TEXT_SIZE - 1 - end)));
    *end = '\0';
    if (rule->is_total)
        snprintf(text, RULE_TEXT_SIZE, "%s%s", rule->is_additional ? "!" : "", limit + 1);
    return text;
}

const char *rule_explain(const struct rule *rule)
{
    if (!rule->deny || (rule->is_total && !rule->is_additional))
        return NULL;
    if (rule->upload)
        return "no denial: it limits uploads, and allows nothing by itself";
    if (rule->has_secret)
        return "no denial: this is a secret's host, which takes no other key";
    if (rule->inspects || rule->is_proxy)
        return "no denial: what other entries allow there goes through the broker";
    return NULL;
}

char *policy_format(const struct policy *policy)
{
    char line[RULE_TEXT_SIZE];
    char *text = NULL;
    size_t len;
    FILE *out = must(open_memstream(&text, &len));
    bool written = true;

    for (size_t i = 0; i < policy->count; i++)
        written &= fputs(rule_format(&policy->rules[i], line), out) >= 0 && putc('\n', out) >= 0;
    written &= fclose(out) == 0;
    /* A text cut short could lack a denial. */
    return must(written ? text : NULL);
}
