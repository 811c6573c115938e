#include "resolver/admit.h"

#include <sys/param.h>

#include "resolver/granting.h"
#include "resolver/notice.h"

#define ALIAS_SECONDS_MIN 5 /* time to follow a chain, whatever the TTL and the config */

uint32_t admit_seconds(uint32_t ttl)
{
    return MAX(ttl, resolver.limits.grant_min_seconds);
}

enum dns_result admit_refuse(struct tenant *tenant, const char *name, uint16_t type,
                             enum reason reason, struct reply *reply)
{
    notice_refusal(tenant, name, type, reason);
    *reply = (struct reply){.rcode = LDNS_RCODE_NXDOMAIN,
                            .excuse = reason == REASON_DENIED ? EXCUSE_DENIED : EXCUSE_NOT_LISTED};
    return DNS_REFUSED;
}

enum dns_result admit_limit(struct tenant *tenant, const char *name, enum reason reason,
                            struct reply *reply)
{
    *reply = (struct reply){.rcode = LDNS_RCODE_SERVFAIL};
    if (reason == REASON_DNS_RATE) {
        TALLY(tenant->counters, over_rate, 1);
        reply->excuse = EXCUSE_RATE;
    } else if (reason == REASON_DNS_NEW_NAMES) {
        TALLY(tenant->counters, over_new_names, 1);
        reply->excuse = EXCUSE_NEW_NAMES;
    } else if (reason == REASON_DNS_PENDING) {
        TALLY(tenant->counters, over_pending, 1);
        reply->excuse = EXCUSE_PENDING;
    } else {
        TALLY(tenant->counters, grants_full, 1);
        reply->excuse = EXCUSE_GRANTS_FULL;
    }
    notice_limit(tenant, name, reason);
    return DNS_LIMITED;
}

static int grant_addresses(struct tenant *tenant, const struct ruling *ruling, struct reply *reply)
{
    static bool withheld[ANSWER_ADDRESSES_MAX];
    AUTO(granting_end)
    struct granting granting = {tenant->ledger, &tenant->policy, ruling->name,
                                admit_seconds(reply->ttl), NULL};
    uint32_t granted = 0;

    reply->withheld = withheld;
    for (size_t i = 0; i < answer_address_count(reply->answer); i++) {
        struct addr addr = answer_address(reply->answer, i);
        struct address_ruling verdict = judge_address(tenant, ruling, &addr);

        if (!reason_passes(verdict.reason))
            notice_address(tenant, ruling->name, &addr, verdict);
        if (!verdict.may_answer)
            reply->excuse = EXCUSE_FILTERED;
        /* One past max-grants would evict the first of this same answer. */
        withheld[i] = !verdict.may_answer || granted == resolver.limits.max_grants;
        if (withheld[i])
            continue;
        int err = granting_add(&granting, &addr, verdict.guard);

        if (err && judge_needs_grant(tenant, ruling))
            return err;
        granted++;
    }
    return 0;
}

enum dns_result admit_answer(struct tenant *tenant, const struct ruling *ruling,
                             struct reply *reply, enum dns_result result)
{
    const struct answer *answer = reply->answer;
    const char *alias = judge_chain(tenant, answer);

    if (alias)
        return admit_refuse(tenant, alias, answer->type, REASON_DENIED, reply);
    if (grant_addresses(tenant, ruling, reply))
        return admit_limit(tenant, ruling->name, REASON_GRANTS_FULL, reply);
    while (ruling->reason == REASON_NAME_RULE && (alias = answer_next_alias(answer, alias)))
        recent_put(&tenant->aliases, alias, ruling->name,
                   MAX(admit_seconds(reply->ttl), ALIAS_SECONDS_MIN));
    if (answer->data_count == 0)
        notice_unanswered(tenant, ruling->name);
    if (ruling->found & FOUND_AUDIT &&
        (answer->data_count || (answer->type == LDNS_RR_TYPE_CNAME && answer->chain_count)))
        notice_answered(tenant, ruling, answer->type);
    reply->rcode = answer->rcode;
    return result;
}
