#include "resolver/serve/admit.h"

#include <sys/param.h>

#include "resolver/grants/granting.h"
#include "resolver/serve/notice.h"

#define ALIAS_SECONDS_MIN 5 /* time to follow a chain, whatever the TTL and the config */

uint32_t admit_seconds(uint32_t ttl)
{
    return MAX(ttl, resolver.limits.grant_min_seconds);
}

enum dns_result admit_refuse(struct sandbox *sandbox, const char *name, uint16_t type,
                             enum reason reason, struct reply *reply)
{
    notice_refusal(sandbox, name, type, reason);
    *reply = (struct reply){.rcode = LDNS_RCODE_NXDOMAIN,
                            .excuse = reason == REASON_DENIED ? EXCUSE_DENIED : EXCUSE_NOT_LISTED};
    if (reason == REASON_QUARANTINED)
        reply->excuse = EXCUSE_QUARANTINED;
    return DNS_REFUSED;
}

enum dns_result admit_limit(struct sandbox *sandbox, const char *name, enum reason reason,
                            struct reply *reply)
{
    *reply = (struct reply){.rcode = LDNS_RCODE_SERVFAIL};
    if (reason == REASON_DNS_RATE) {
        TALLY(sandbox->counters, over_rate, 1);
        reply->excuse = EXCUSE_RATE;
    } else if (reason == REASON_DNS_NEW_NAMES) {
        TALLY(sandbox->counters, over_new_names, 1);
        reply->excuse = EXCUSE_NEW_NAMES;
    } else if (reason == REASON_UPLOAD_LIMIT) {
        reply->excuse = EXCUSE_UPLOAD;
    } else if (reason == REASON_DNS_PENDING) {
        TALLY(sandbox->counters, over_pending, 1);
        reply->excuse = EXCUSE_PENDING;
    } else {
        TALLY(sandbox->counters, grants_full, 1);
        reply->excuse = EXCUSE_GRANTS_FULL;
    }
    notice_limit(sandbox, name, reason);
    return DNS_LIMITED;
}

static int grant_addresses(struct sandbox *sandbox, const struct ruling *ruling, const char *chain,
                           struct reply *reply)
{
    static bool withheld[ANSWER_ADDRESSES_MAX];
    AUTO(granting_end)
    struct granting granting = {sandbox->table, chain, admit_seconds(reply->ttl), NULL};
    uint32_t granted = 0;

    reply->withheld = withheld;
    for (size_t i = 0; i < answer_address_count(reply->answer); i++) {
        struct addr addr = answer_address(reply->answer, i);
        struct address_ruling verdict = judge_address(sandbox, ruling, &addr);

        if (!reason_passes(verdict.reason))
            notice_address(sandbox, ruling->name, &addr, verdict);
        if (!verdict.may_answer)
            reply->excuse = EXCUSE_FILTERED;
        /* One past max-grants would evict the first of this same answer. */
        withheld[i] = !verdict.may_answer || granted == resolver.limits.max_grants;
        if (withheld[i])
            continue;
        int err = granting_add(&granting, &addr, verdict.guard);

        /* No answer may show an address that will not connect, or one that should be shut. */
        if (err &&
            (judge_needs_grant(sandbox, ruling) || table_chain_shuts(sandbox->table, &addr, chain)))
            return err;
        granted++;
    }
    return 0;
}

/* Lets the sandbox ask for each of the answer's CNAME targets. It cuts `chain` back as it goes. */
static void remember_aliases(struct sandbox *sandbox, const struct reply *reply, char *chain)
{
    uint32_t seconds = MAX(admit_seconds(reply->ttl), ALIAS_SECONDS_MIN);
    char *last;

    for (size_t i = 0; i < reply->answer->chain_count && (last = strrchr(chain, ' ')); i++) {
        recent_put(&sandbox->aliases, last + 1, chain, seconds);
        *last = '\0';
    }
}

enum dns_result admit_failure(struct sandbox *sandbox, const char *name, uint16_t type,
                              struct reply *reply)
{
    notice_failure(sandbox, name, type, REASON_DNS_FAILED);
    *reply = (struct reply){.rcode = LDNS_RCODE_SERVFAIL, .excuse = EXCUSE_UPSTREAM};
    return DNS_FAILED;
}

enum dns_result admit_answer(struct sandbox *sandbox, const struct ruling *ruling,
                             struct reply *reply, enum dns_result result)
{
    const struct answer *answer = reply->answer;
    const char *alias = judge_chain(sandbox, answer);
    char chain[CHAIN_SIZE];

    if (alias)
        return admit_refuse(sandbox, alias, answer->type, REASON_DENIED, reply);
    if (!judge_whole_chain(ruling, answer, chain))
        return admit_failure(sandbox, ruling->name, answer->type, reply);
    if (grant_addresses(sandbox, ruling, chain, reply))
        return admit_limit(sandbox, ruling->name, REASON_GRANTS_FULL, reply);
    if (ruling->reason == REASON_NAME_RULE)
        remember_aliases(sandbox, reply, chain);
    notice_answer(sandbox, ruling, answer);
    reply->rcode = answer->rcode;
    return result;
}
