#include "resolver/serve/judge.h"

#include "base/tree.h"

static struct addr *host_addrs;
static size_t host_addr_count;

void judge_set_host_addresses(struct addr *addrs, size_t count)
{
    free(host_addrs);
    qsort(addrs, count, sizeof(*addrs), tree_by_address);
    host_addrs = addrs;
    host_addr_count = count;
}

static bool is_host_address(const struct addr *addr)
{
    return host_addr_count &&
           bsearch(addr, host_addrs, host_addr_count, sizeof(*addr), tree_by_address);
}

/* An alias is worth only what its listed name is now, so a revoked name takes its aliases along. */
static void adopt_origin(const struct sandbox *sandbox, struct ruling *ruling)
{
    const char *way = recent_get(&sandbox->aliases, ruling->name);
    struct judged judged =
        way ? policy_judge_name(&sandbox->policy, way, 0, 0) : (struct judged){0};

    if (!way || judged.verdict.reason != REASON_NAME_RULE)
        return;
    chain_next(way, ruling->name);
    ruling->reason = REASON_NAME_RULE;
    ruling->found = judged.match.found;
    ruling->may_answer = ruling->is_alias = true;
    ruling->way = way;
}

void judge_name(const struct sandbox *sandbox, const struct dname *name, struct ruling *ruling)
{
    bool is_plain = dname_to_text(name, ruling->name);
    struct judged judged = {.verdict.reason = REASON_NAME_NOT_LISTED};

    if (sandbox->is_quarantined)
        judged.verdict.reason = REASON_QUARANTINED;
    else if (is_plain)
        judged = policy_judge_name(&sandbox->policy, ruling->name, 0, 0);
    ruling->reason = judged.verdict.reason;
    ruling->found = judged.match.found;
    ruling->may_answer = judged.verdict.action != ACTION_REFUSE;
    ruling->is_alias = false;
    /* The narrowest entry is the name's own, if it has one. */
    ruling->is_wildcard = ruling->reason == REASON_NAME_RULE &&
                          !(ruling->found & (FOUND_ANY | FOUND_AUDIT)) &&
                          strcmp(judged.match.rule->name, ruling->name) != 0;
    if (is_plain && ruling->reason != REASON_NAME_RULE && !reason_is_final(ruling->reason))
        adopt_origin(sandbox, ruling);
    ruling->is_local = name_is_local(ruling->name);
}

const char *judge_chain(const struct sandbox *sandbox, const struct answer *answer)
{
    const char *alias = NULL;

    while (sandbox->policy.denies_names && (alias = answer_next_alias(answer, alias)))
        if (policy_judge_name(&sandbox->policy, alias, 0, 0).verdict.reason == REASON_DENIED)
            break;
    return alias;
}

bool judge_whole_chain(const struct ruling *ruling, const struct answer *answer,
                       char chain[CHAIN_SIZE])
{
    text_copy(chain, CHAIN_SIZE, ruling->is_alias ? ruling->way : ruling->name);
    for (const char *alias = NULL; (alias = answer_next_alias(answer, alias));)
        if (*alias && !chain_add(chain, alias))
            return false;
    return true;
}

static enum guard guard_of(const struct ruling *ruling, const struct addr *addr)
{
    enum guard guard = addr_guard(addr);

    if (guard == GUARD_NONE) {
        struct addr inner = addr_unwrap(addr);

        if (is_host_address(addr) || (!addr_equal(&inner, addr) && is_host_address(&inner)))
            guard = GUARD_PRIVATE;
    }
    return guard == GUARD_PRIVATE && ruling->is_local ? GUARD_NONE : guard;
}

/* An answer holds just what will connect on some port. */
struct address_ruling judge_address(const struct sandbox *sandbox, const struct ruling *ruling,
                                    const struct addr *addr)
{
    struct attempt attempt = {.addr = *addr};
    struct evidence evidence = policy_evidence(&sandbox->policy, &attempt);
    /* In audit mode an unlisted name has its own event, and this asks what else would be amiss. */
    struct fact fact = {.found = ruling->found | FOUND_ALLOW, .guard = guard_of(ruling, addr)};

    evidence_add(&evidence, &attempt, &fact);
    struct verdict verdict = verdict_of(&attempt, &evidence);

    return (struct address_ruling){verdict.reason, fact.guard, verdict.action != ACTION_REFUSE};
}

/* Only a `*` without ports covers ping, and it leaves a name nothing to add. */
bool judge_needs_grant(const struct sandbox *sandbox, const struct ruling *ruling)
{
    uint32_t found = policy_match_name(&sandbox->policy, ruling->name, PROTOCOL_PING, 0).found;

    return ruling->found & FOUND_ALLOW && !(found & (FOUND_ANY | FOUND_AUDIT));
}
