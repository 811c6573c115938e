#include "policies/judge.h"

struct evidence policy_evidence(const struct policy *policy, const struct attempt *attempt)
{
    struct match match =
        policy_match_address(policy, &attempt->addr, attempt->protocol, attempt->port);

    return evidence_start(attempt, match.found | (policy->denies_names ? FOUND_WATCHED : 0));
}

struct judged policy_judge_name(const struct policy *policy, const char *chain, uint8_t protocol,
                                uint16_t port)
{
    struct attempt attempt = {.port = port, .protocol = protocol, .way = WAY_MAY_REDIRECT};
    struct match match = policy_match_chain(policy, chain, protocol, port);
    struct evidence evidence = evidence_start(&attempt, match.found & (FOUND_ANY | FOUND_AUDIT));

    evidence_add(&evidence, &attempt, &(struct fact){.found = match.found});
    return (struct judged){verdict_of(&attempt, &evidence), match};
}

struct judged policy_judge_address(const struct policy *policy, const struct addr *addr,
                                   uint8_t protocol, uint16_t port)
{
    struct attempt attempt = {
        .addr = *addr, .port = port, .protocol = protocol, .way = WAY_MAY_REDIRECT};
    struct match match = policy_match_address(policy, addr, protocol, port);
    struct evidence evidence = evidence_start(&attempt, match.found);

    return (struct judged){verdict_of(&attempt, &evidence), match};
}
