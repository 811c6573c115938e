#include "policies/requests.h"

#include "policies/index.h"
#include "policies/paths.h"
#include "policies/readings.h"

struct gathering {
    struct host_rules rules;
    uint16_t port;
    bool has_name;
    uint32_t by_name, by_address; /* enum found bits. As in the kernel, `*` is in the latter */
    bool lists_proxy;             /* an allow entry has `+proxy` */
    bool takes_any_name;          /* an allow entry is under no name check */
    bool is_forced_otherwise, inspects_address;
};

static bool is_on_port(const struct rule *rule, uint16_t port)
{
    return (rule->protocols & PROTOCOL_TCP) && port >= rule->port_min && port <= rule->port_max;
}

static void survey(const struct rule *rule, void *context)
{
    struct gathering *gathering = context;

    if (!is_on_port(rule, gathering->port))
        return;
    *(rule->name ? &gathering->by_name : &gathering->by_address) |= rule_found(rule);
    gathering->inspects_address |= rule->kind == RULE_ADDRESS && rule->inspects;
}

/* Whether it is an allow entry that must not lift the request rules of the other side. */
static bool gives_way(const struct gathering *gathering, const struct rule *rule)
{
    bool name_is_held = is_held_to_requests(gathering->by_name);
    bool address_is_held = is_held_to_requests(gathering->by_address);

    if (rule->deny)
        return false;
    if (rule->kind == RULE_ANY)
        return name_is_held && !rule_is_for_requests(rule);
    return rule->name ? address_is_held && !name_is_held : name_is_held && !address_is_held;
}

static void gather(const struct rule *rule, void *context)
{
    struct gathering *gathering = context;
    struct host_rules *rules = &gathering->rules;
    uint32_t found = rule_found(rule);

    rules->found |= found & FOUND_LISTED;
    if (!is_on_port(rule, gathering->port))
        return;
    rules->has_path_rule |= rule->path != NULL;
    rules->has_method_rule |= rule->methods != 0;
    rules->inspects |= rule->inspects;
    rules->is_proxy |= rule->is_proxy;
    rules->has_secret |= rule->has_secret;
    gathering->is_forced_otherwise |= rule_forces(rule) && !rule->is_proxy;
    /* Under `+inspect`, an address does not vouch for whatever name is asked for there. */
    if (rule->kind == RULE_ADDRESS && gathering->inspects_address && gathering->has_name)
        found &= ~(FOUND_ALLOW | FOUND_WHOLE);
    if (gives_way(gathering, rule))
        found &= ~FOUND_WHOLE;
    rules->found |= found;
    if (found & FOUND_WHOLE) {
        gathering->lists_proxy |= rule->is_proxy;
        gathering->takes_any_name |= rule->unchecked || !rule->name;
    }
    if (rule->deny ? rule_shuts(rule) || rule_is_for_requests(rule)
                   : (found & (FOUND_WHOLE | FOUND_REQUESTS)) && !gives_way(gathering, rule))
        ARRAY_ADD(&rules->rules, rule);
}

static void visit(const struct policy *policy, const char *name, const struct addr *addr,
                  rule_visitor *visitor, struct gathering *gathering)
{
    if (name)
        index_visit_name(policy, name, visitor, gathering);
    if (addr)
        index_visit_address(policy, addr, visitor, gathering);
}

struct host_rules host_rules_gather(const struct policy *policy, const char *name,
                                    const struct addr *addr, uint16_t port)
{
    struct gathering gathering = {
        .rules.found = policy->audit ? FOUND_AUDIT : 0, .port = port, .has_name = name};

    visit(policy, name, addr, survey, &gathering);
    visit(policy, name, addr, gather, &gathering);
    gathering.rules.needs_both =
        is_held_to_requests(gathering.by_name) && is_held_to_requests(gathering.by_address);
    bool is_open =
        gathering.takes_any_name || (policy->audit && !(gathering.rules.found & FOUND_REQUESTS));

    /* A `!…+proxy` allows nothing, so it serves only where any bytes could go without it. */
    gathering.rules.may_proxy =
        gathering.lists_proxy || (is_open && !gathering.is_forced_otherwise);
    return gathering.rules;
}

void host_rules_free(struct host_rules *rules)
{
    free(rules->rules.at);
    *rules = (struct host_rules){0};
}

enum read_kind read_kind_of(const struct request *request)
{
    static const struct {
        const char *ending;
        enum read_kind kind;
    } reads[] = {
        {GIT_FETCH, READ_GIT_FETCH},
        {GIT_LFS_BATCH, READ_LFS_DOWNLOAD},
        {"/-/npm/v1/security/advisories/bulk", READ_NPM_ADVISORIES},
        {"/-/npm/v1/security/audits/quick", READ_NPM_AUDIT},
        {"/-/npm/v1/security/audits", READ_NPM_AUDIT},
    };

    for (size_t i = 0; i < COUNT(reads) && strcasecmp(request->method, "POST") == 0; i++) {
        size_t len = strlen(reads[i].ending);

        if (request->path_len >= len &&
            memcmp(request->path + request->path_len - len, reads[i].ending, len) == 0)
            return reads[i].kind;
    }
    return READ_NONE;
}

unsigned request_methods(const struct request *request)
{
    unsigned bit = 0;

    for (size_t i = 0; !bit && 1U << i < METHOD_READ; i++)
        bit = strcasecmp(request->method, method_names[i]) == 0 ? 1U << i : 0;
    bool reads = bit & (METHOD_GET | METHOD_HEAD | METHOD_OPTIONS)
                     ? !request->has_body
                     : request->has_reading_body && read_kind_of(request) != READ_NONE;

    return bit | (reads && !request->upgrades ? METHOD_READ : 0);
}

/* Git asks for references with GET, and exchanges packs with POST. LFS has methods of its own. */
static bool may_be_gits(unsigned methods, const char *normal)
{
    if (strstr(normal, "lfs") && (strstr(normal, GIT_LFS) || strstr(normal, GIT_LFS_OF_GITLAB)))
        return true;
    return methods & (text_ends_with(normal, GIT_REFS) ? METHOD_GET | METHOD_HEAD : METHOD_POST);
}

/* A denial, if one matches; else an allow rule, if one does. */
static const struct rule *find_rule(const struct host_rules *rules, const struct request *request,
                                    const char *normal, enum path_reading reading)
{
    unsigned methods = request_methods(request);
    enum path_use allowing = may_be_gits(methods, normal) ? PATH_ALLOWS_GIT : PATH_ALLOWS;
    enum path_reading for_allows = reading == READ_AS_SENT ? READ_SCOPES_DECODED : reading;
    const struct rule *by_name = NULL, *by_address = NULL;

    ARRAY_EACH (each, &rules->rules) {
        const struct rule *rule = *each;

        if ((by_name && by_address && !rule->deny) ||
            (request->must_be_named && !rule->deny && !rule_names_path_and_method(rule)) ||
            (rule->methods && !(rule->methods & methods)) ||
            (rule->path && !path_matches(rule->path, normal, rule->deny ? reading : for_allows,
                                         rule->deny ? PATH_DENIES : allowing)))
            continue;
        if (rule->deny)
            return rule;
        if (!by_name && !(rules->needs_both && rule->kind == RULE_ADDRESS))
            by_name = rule;
        if (!rules->needs_both || !rule->name)
            by_address = rule;
    }
    return by_address ? by_name : NULL;
}

static bool has_encoded_slash(const struct host_rules *rules, const char *normal)
{
    ARRAY_EACH (rule, &rules->rules)
        if ((*rule)->deny && (*rule)->path && strstr((*rule)->path, "%2F"))
            return true;
    return strstr(normal, "%2F");
}

/* Sets `doubt` if servers read its path in different ways. */
static struct judged judge_as_sent(const struct host_rules *rules, const struct request *request,
                                   const char **doubt)
{
    char normal[PATH_NORMAL_SIZE(REQUEST_PATH_LEN_MAX)];

    normal[0] = '\0';
    *doubt = rules->has_path_rule ? path_normalise(request->path, request->path_len, false, normal)
                                  : NULL;
    const struct rule *rule = find_rule(rules, request, normal, READ_AS_SENT);

    /* It must be allowed in both readings, and denied in neither. */
    if (!(rule && rule->deny) && has_encoded_slash(rules, normal)) {
        const struct rule *other = find_rule(rules, request, normal, READ_SLASHES_DECODED);

        rule = !other || other->deny ? other : rule;
    }
    uint32_t found = !rule ? 0 : rule->deny ? FOUND_DENY : FOUND_ALLOW;

    return (struct judged){verdict_of_request(rules->found, found), {.found = found, .rule = rule}};
}

/* An odd path is refused as such where one of its readings passes, and another does not. */
struct judged request_judge(const struct host_rules *rules, const struct request *request,
                            const char **doubt)
{
    static const struct judged bad = {.verdict.reason = REASON_BAD_REQUEST};

    if (rules->has_path_rule && request->path_len > REQUEST_PATH_LEN_MAX) {
        *doubt = "more than 8,192 bytes";
        return bad;
    }
    struct judged judged = judge_as_sent(rules, request, doubt);
    AUTO(texts_free) struct texts readings = {0};

    if (*doubt && !readings_list(request->path, request->path_len, &readings))
        return bad;
    for (size_t i = 1; i < readings.count; i++) {
        struct request read = *request;

        read.path = readings.at[i];
        read.path_len = strlen(read.path);
        struct judged other = judge_as_sent(rules, &read, &(const char *){NULL});

        if ((other.verdict.action == ACTION_REFUSE) != (judged.verdict.action == ACTION_REFUSE))
            return bad;
        judged = other.verdict.in_audit ? other : judged;
    }
    *doubt = NULL;
    return judged;
}
