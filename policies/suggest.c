#include "policies/suggest.h"

#include "policies/requests.h"
#include "policies/suffixes.h"

bool suggest_takes_name(const char *name)
{
    struct entry entry;
    struct error ignored;

    return name_is_plain(name) && entry_parse(name, strlen(name), &entry, &ignored) == 0 &&
           entry.rule.kind == RULE_NAME;
}

static bool aim_at_name(const char *name, struct entry *entry)
{
    entry->rule.kind = RULE_NAME;
    entry->rule.name = entry->name;
    return text_copy(entry->name, sizeof(entry->name), name) && suggest_takes_name(name);
}

/* A paste must never be all that stands between a sandbox and the cloud's credentials. */
static bool aim_at_address(const struct log_event *event, struct entry *entry)
{
    entry->rule.kind = RULE_ADDRESS;
    entry->rule.name = NULL;
    entry->rule.addr = event->addr;
    entry->rule.prefix_bits = 128;
    entry->rule.allow_private = entry->rule.unchecked = false;
    return event->has_addr && !addr_is_metadata(&event->addr);
}

/* Only an entry without ports allows ping. No entry has port 0 alone. */
static bool start_with_port(const struct log_event *event, struct entry *entry)
{
    entry->rule = (struct rule){.protocols = PROTOCOL_ALL, .port_max = UINT16_MAX};
    if (event->protocol != PROTOCOL_TCP && event->protocol != PROTOCOL_UDP)
        return true;
    entry->rule.protocols = event->protocol;
    entry->rule.port_min = entry->rule.port_max = event->port;
    return event->port != 0;
}

bool suggest_for_flow(const struct log_event *event, struct entry *entry)
{
    if (!start_with_port(event, entry))
        return false;
    if (event->name[0] == '\0' || event->guard == GUARD_SPECIAL)
        return aim_at_address(event, entry);
    entry->rule.allow_private = event->guard == GUARD_PRIVATE;
    entry->rule.unchecked = (reason_defeats_check(event->reason) && port_is_web(event->port)) ||
                            (event->protocol == PROTOCOL_UDP && event->port == 443);
    return aim_at_name(event->name, entry);
}

static bool cut_ending(char *path, const char *ending)
{
    bool has_it = text_ends_with(path, ending) && strlen(path) > strlen(ending);

    if (has_it)
        path[strlen(path) - strlen(ending)] = '\0';
    return has_it;
}

bool suggest_for_request(const struct log_event *event, struct entry *entry)
{
    char normal[PATH_NORMAL_SIZE(sizeof(event->path))];
    size_t len = strlen(event->path);
    unsigned method = request_methods(&(struct request){.method = event->method}) & ~METHOD_READ;

    /* The path may have been cut, and then only its whole segments are known. */
    if (len == sizeof(event->path) - 1 && event->path[0] == '/')
        len = (size_t)(strrchr(event->path, '/') - event->path);
    if (event->path[0] != '/' || path_normalise(event->path, len, false, normal) ||
        !suggest_for_flow(event, entry) || !path_format(normal, entry->path) ||
        !text_copy(entry->path, sizeof(entry->path), normal))
        return false;
    /* One entry for a repository serves all that git asks of it. */
    if (!cut_ending(entry->path, GIT_REFS) && !cut_ending(entry->path, GIT_FETCH))
        cut_ending(entry->path, GIT_PUSH);
    cut_ending(entry->path, "/");
    entry->rule.path = strcmp(entry->path, "/") == 0 || !entry->path[0] ? NULL : entry->path;
    entry->rule.methods = (uint8_t)(event->is_read ? METHOD_READ : method);
    entry->rule.unchecked = false;
    return rule_is_for_requests(&entry->rule);
}

/* A look-up has no port, so the entry takes those of the rule that lists the name. */
static bool suggest_for_answer(const struct policy *policy, const struct log_event *event,
                               struct entry *entry)
{
    const struct rule *listed = policy_match_name(policy, event->name, 0, 0).rule;

    entry->rule = (struct rule){.protocols = PROTOCOL_ALL, .port_max = UINT16_MAX};
    if (listed && !listed->deny)
        entry->rule = (struct rule){
            .protocols = listed->protocols,
            .port_min = listed->port_min,
            .port_max = listed->port_max,
            .unchecked = listed->unchecked,
            .path = listed->path, /* or the fix would open the whole host */
            .methods = listed->methods,
            .is_proxy = listed->is_proxy,
        };
    if (event->reason == REASON_SPECIAL_ADDRESS)
        return aim_at_address(event, entry);
    entry->rule.allow_private = event->reason == REASON_PRIVATE_ADDRESS;
    return aim_at_name(event->name, entry);
}

/* An opening that is not the listed name's passes under an address rule, which has
 * no name check. */
static bool suggest_for_opening(const struct policy *policy, const struct log_event *event,
                                struct entry *entry)
{
    struct addr literal;

    if (event->reason == REASON_SERVER_NAME && addr_parse(event->name, &literal) < 0)
        return event->name[0] && suggest_for_flow(event, entry);
    if (suggest_takes_name(event->name) &&
        (policy_match_name(policy, event->name, event->protocol, event->port).found & FOUND_ALLOW))
        return suggest_for_flow(event, entry);
    return start_with_port(event, entry) && aim_at_address(event, entry);
}

static bool is_denied(const struct policy *policy, const struct log_event *event)
{
    uint32_t found = policy_match_name(policy, event->name, event->protocol, event->port).found;

    if (event->has_addr)
        found |= policy_match_address(policy, &event->addr, event->protocol, event->port).found;
    return found & FOUND_DENY;
}

/* No entry lets a datagram past the broker. */
static bool is_brokered(const struct policy *policy, const struct log_event *event)
{
    return event->port != PORT_HTTPS ||
           pair_needs_broker(
               policy_match_address(policy, &event->addr, PROTOCOL_UDP, event->port).found,
               policy_match_name(policy, event->name, PROTOCOL_UDP, event->port).found);
}

bool suggest_for_refusal(const struct policy *policy, const struct log_event *event,
                         struct entry *entry)
{
    if (is_denied(policy, event))
        return false;
    switch (event->reason) {
    case REASON_REQUEST_NOT_LISTED:
        return suggest_for_request(event, entry);
    case REASON_PRIVATE_ADDRESS:
    case REASON_SPECIAL_ADDRESS:
        return event->is_lookup ? suggest_for_answer(policy, event, entry)
                                : suggest_for_flow(event, entry);
    case REASON_NOT_LISTED:
    case REASON_NAME_NOT_LISTED:
    case REASON_PORT_NOT_LISTED:
        return suggest_for_flow(event, entry);
    case REASON_QUIC:
        return !is_brokered(policy, event) && suggest_for_flow(event, entry);
    case REASON_ZERO_COPY:
        return port_is_web(event->port) && suggest_for_opening(policy, event, entry);
    case REASON_SERVER_NAME:
    case REASON_BAD_OPENING:
        return suggest_for_opening(policy, event, entry);
    default:
        return false;
    }
}

bool suggest_subtree(const struct policy *policy, const char *name, struct entry *entry)
{
    if (!suggest_takes_name(name))
        return false;
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        const struct rule *listed = policy_match_name(policy, dot + 1, 0, 0).rule;

        if (!listed || listed->deny || listed->kind != RULE_NAME || suffix_is_shared(dot + 1))
            continue;
        entry->rule = *listed;
        aim_at_name(dot + 1, entry);
        entry->rule.kind = RULE_SUBTREE;
        return true;
    }
    return false;
}
