#include "policies/standing.h"

#include "policies/requests.h"

static struct verdict judge_request(const struct policy *policy, const struct log_event *event)
{
    AUTO(host_rules_free)
    struct host_rules rules = host_rules_gather(policy, event->name[0] ? event->name : NULL,
                                                event->has_addr ? &event->addr : NULL, event->port);
    struct request request = {event->method, event->path, strlen(event->path),
                              .has_body = !event->is_read, .has_reading_body = event->is_read};
    const char *doubt = NULL;

    return request_judge(&rules, &request, &doubt).verdict;
}

static struct verdict judge_flow(const struct policy *policy, const struct log_event *event)
{
    struct attempt attempt = {.addr = event->addr,
                              .port = event->port,
                              .protocol = event->protocol,
                              .way = WAY_MAY_REDIRECT};

    if (reason_defeats_check(event->reason))
        attempt.opens = OPENS_BADLY;
    struct evidence evidence = policy_evidence(policy, &attempt);

    if (event->name[0])
        evidence_add(&evidence, &attempt,
                     &(struct fact){
                         policy_match_name(policy, event->name, event->protocol, event->port).found,
                         event->guard, .is_expired = false});
    return verdict_of(&attempt, &evidence);
}

static bool is_up_to_policy(enum reason reason)
{
    switch (reason) {
    case REASON_NOT_LISTED:
    case REASON_NAME_NOT_LISTED:
    case REASON_PORT_NOT_LISTED:
    case REASON_REQUEST_NOT_LISTED:
    case REASON_PRIVATE_ADDRESS:
    case REASON_SPECIAL_ADDRESS:
    case REASON_SERVER_NAME:
    case REASON_QUIC:
    case REASON_DENIED:
    case REASON_METADATA:
        return true;
    default:
        return reason_defeats_check(reason);
    }
}

enum standing standing_of(const struct policy *policy, const struct log_event *event)
{
    struct verdict verdict = {.reason = REASON_NOT_LISTED};

    /* The policy's own code is never given a name that a sandbox has filled with other bytes. */
    if (!is_up_to_policy(event->reason) || (event->name[0] && !name_is_plain(event->name)))
        return STANDING_UNJUDGED;
    if (event->path[0])
        verdict = judge_request(policy, event);
    else if (event->has_addr)
        verdict = judge_flow(policy, event);
    else if (event->name[0])
        verdict = policy_judge_name(policy, event->name, event->protocol, event->port).verdict;
    if (reason_passes(verdict.reason))
        return STANDING_ALLOWED;
    return reason_is_final(verdict.reason) ? STANDING_DENIED : STANDING_REFUSED;
}
