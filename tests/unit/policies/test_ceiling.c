/* Seeded: what is meant to be no wider than a policy reaches nothing that the policy refuses. */
#include "policies/bounds.h"
#include "policies/ceiling.h"
#include "policies/requests.h"

#include "tests/unit/policies/drawing.h"

#define ROUNDS 6000

static const char *const chains[] = {"a.lab.test", "b.a.lab.test", "c.lab.test a.lab.test",
                                     "off.test b.a.lab.test"};
static const char *const addresses[] = {"192.0.2.1", "198.51.100.1",    "10.99.0.10",
                                        "127.0.0.1", "169.254.169.254", "fd99::10"};
static const uint16_t destinations[][2] = {
    {PROTOCOL_TCP, 443}, {PROTOCOL_UDP, 443}, {PROTOCOL_TCP, 7000}, {PROTOCOL_PING, 0}};

static const char *const methods[] = {"GET", "POST"};
static const char *const paths[] = {"/",
                                    "/a",
                                    "/A/b",
                                    "/ab/b",
                                    "/a.git/b",
                                    "/a%2Fb",
                                    "/a;x/b",
                                    "/a/b/git-upload-pack",
                                    "/a.git/git-upload-pack",
                                    "/a/../c"};

static bool apply_ceiling(const struct bounds *bounds, const char *text, struct policy *policy)
{
    struct error error;

    policy_free(policy);
    *policy = policy_of(text);
    return bounds_apply(bounds, policy, &error) == 0;
}

/* After a look-up of `chain`, if that is not NULL and the policy has it answered. */
static enum action action_for(const struct policy *policy, const struct attempt *attempt,
                              const char *chain)
{
    struct evidence evidence = policy_evidence(policy, attempt);

    if (chain)
        evidence_add(
            &evidence, attempt,
            &(struct fact){
                .found = policy_match_chain(policy, chain, attempt->protocol, attempt->port).found,
                .guard = addr_guard(&attempt->addr)});
    return verdict_of(attempt, &evidence).action;
}

static bool resolves(const struct policy *policy, const char *chain)
{
    return policy_judge_name(policy, chain, 0, 0).verdict.action != ACTION_REFUSE;
}

/* The lowest that a flow is under: each is asked as a policy of its own. */
static uint64_t limit_for(const struct policy *policy, const struct attempt *attempt,
                          const char *chain)
{
    uint64_t lowest = UINT64_MAX;

    for (size_t i = 0; i < policy->count; i++) {
        struct rule rule = policy->rules[i];
        AUTO_POLICY struct policy alone = {0};

        if (!rule.upload || rule.upload >= lowest)
            continue;
        rule.kind = policy_rule_kind(policy, &rule);
        rule.deny = rule.is_total = rule.is_additional = false;
        rule.upload = 0;
        policy_add(&alone, &rule);
        policy_seal(&alone);
        uint32_t found =
            policy_match_address(&alone, &attempt->addr, attempt->protocol, attempt->port).found |
            (chain ? policy_match_chain(&alone, chain, attempt->protocol, attempt->port).found : 0);

        if (found & (FOUND_ALLOW | FOUND_ANY))
            lowest = policy->rules[i].upload;
    }
    return lowest;
}

static struct host_rules rules_for(const struct policy *policy, const struct attempt *attempt,
                                   const char *chain)
{
    AUTO_FREE char *name = chain ? must(strndup(chain, strcspn(chain, " "))) : NULL;

    return host_rules_gather(policy, name, &attempt->addr, attempt->port);
}

static bool passes(const struct policy *policy, const struct attempt *attempt, const char *chain,
                   const struct request *request)
{
    AUTO(host_rules_free) struct host_rules rules = rules_for(policy, attempt, chain);
    const char *doubt;

    return request_judge(&rules, request, &doubt).verdict.action != ACTION_REFUSE;
}

/* Whether it can be sent the names of other hosts, as a proxy is. */
static bool takes_other_names(const struct policy *policy, const struct attempt *attempt,
                              const char *chain)
{
    AUTO(host_rules_free) struct host_rules rules = rules_for(policy, attempt, chain);
    enum action action = action_for(policy, attempt, chain);

    if (action == ACTION_BROKER)
        return rules.is_proxy && rules.may_proxy;
    return action != ACTION_REFUSE && (action != ACTION_CHECK_NAME || policy->audit);
}

/* The last path is doubtful, which matters only where the limit refuses some other. */
static const char *excess_request(const struct policy *policy, const struct policy *limit,
                                  const struct attempt *attempt, const char *chain)
{
    bool is_brokered = action_for(policy, attempt, chain) == ACTION_BROKER;
    bool restricts[COUNT(methods)] = {0};

    for (size_t i = 0; i < COUNT(methods) * COUNT(paths); i++) {
        const char *path = paths[i / COUNT(methods)];
        struct request request = {
            .method = methods[i % COUNT(methods)], .path = path, .path_len = strlen(path)};

        bool is_refused = !passes(limit, attempt, chain, &request);

        restricts[i % COUNT(methods)] |= is_refused && !strstr(path, "..");
        if (is_refused && restricts[i % COUNT(methods)] &&
            (!is_brokered || passes(policy, attempt, chain, &request)))
            return path;
    }
    return NULL;
}

static bool is_proxy(const struct policy *policy, const struct attempt *attempt, const char *chain)
{
    AUTO(host_rules_free) struct host_rules rules = rules_for(policy, attempt, chain);

    return rules.is_proxy;
}

/* Whether an allow entry there has `+proxy`; or with `or_covers`, is one that covers such an entry.
 */
static bool lists_proxy(const struct policy *policy, const struct attempt *attempt,
                        const char *chain, bool or_covers)
{
    AUTO(host_rules_free) struct host_rules rules = rules_for(policy, attempt, chain);

    ARRAY_EACH (rule, &rules.rules)
        if (!(*rule)->deny &&
            ((*rule)->is_proxy || (or_covers && (!(*rule)->name || (*rule)->unchecked))))
            return true;
    return or_covers && policy->audit;
}

/* What `policy` lets go to a destination that it reaches, and `limit` does not; or NULL. */
static const char *excess(const struct policy *policy, const struct policy *limit,
                          const struct attempt *attempt, const char *chain)
{
    enum action ours = action_for(policy, attempt, chain),
                theirs = action_for(limit, attempt, chain);
    AUTO(host_rules_free) struct host_rules rules = rules_for(limit, attempt, chain);

    /* In audit mode a request allow refuses no request, so a datagram gets past nothing. */
    if (limit->audit && attempt->protocol == PROTOCOL_UDP &&
        (rules.found & (FOUND_REQUESTS | FOUND_FORCED)) == FOUND_REQUESTS)
        return NULL;
    if (theirs == ACTION_REFUSE)
        return "a flow";
    if (limit_for(policy, attempt, chain) > limit_for(limit, attempt, chain))
        return "more bytes";
    /* In audit mode the name check only records. */
    if (ours < theirs && theirs == ACTION_CHECK_NAME && !limit->audit)
        return "an unchecked name";
    if (theirs == ACTION_BROKER && is_proxy(limit, attempt, chain) &&
        (ours != ACTION_BROKER || !is_proxy(policy, attempt, chain)))
        return "what is not for a proxy";
    if (ours == ACTION_BROKER && is_proxy(policy, attempt, chain) &&
        !takes_other_names(policy, attempt, chain))
        return NULL; /* it gets no request at all */
    if (ours == ACTION_BROKER && takes_other_names(policy, attempt, chain) &&
        !takes_other_names(limit, attempt, chain) &&
        !(lists_proxy(policy, attempt, chain, false) &&
          (lists_proxy(limit, attempt, chain, true) || lists_proxy(limit, attempt, NULL, true))))
        return "other names";
    return theirs == ACTION_BROKER ? excess_request(policy, limit, attempt, chain) : NULL;
}

/* Nothing may pass `policy` that passes none of `limits`, of which the first must be there. */
struct comparison {
    const struct policy *policy, *limits[3];
    const char *text, *limit_text;
};

/* Returns how many destinations the policy reaches. */
static size_t count_reached(const struct comparison *of, const char *chain)
{
    size_t reached = 0;

    for (size_t i = 0; i < COUNT(addresses) * COUNT(destinations); i++) {
        const uint16_t *to = destinations[i % COUNT(destinations)];
        struct attempt attempt = {.protocol = to[0], .port = to[1], .way = WAY_MAY_REDIRECT};

        assert_int_equal(addr_parse(addresses[i / COUNT(destinations)], &attempt.addr), 0);
        if (action_for(of->policy, &attempt, chain) == ACTION_REFUSE)
            continue;
        const char *what = excess(of->policy, of->limits[0], &attempt, chain);

        for (size_t k = 1; what && k < COUNT(of->limits) && of->limits[k]; k++)
            what = excess(of->policy, of->limits[k], &attempt, chain);
        if (what)
            fail_msg("'%s' beyond '%s' lets %s go to %s at %s:%d/%d", of->text, of->limit_text,
                     what, chain, addresses[i / COUNT(destinations)], to[1], to[0]);
        reached++;
    }
    return reached;
}

static size_t count_all_reached(struct comparison of)
{
    size_t reached = count_reached(&of, NULL);

    for (size_t i = 0; i < COUNT(chains); i++) {
        if (!resolves(of.policy, chains[i]))
            continue;
        assert_true(resolves(of.limits[0], chains[i]));
        reached += count_reached(&of, chains[i]);
    }
    return reached;
}

/* Each entry of a ceiling stands alone, so its request rules hold back none of its other entries.
 */
static struct policy without_request_allows(const struct policy *ceiling, bool of_names)
{
    struct policy rest = {0};

    for (size_t i = 0; i < ceiling->count; i++) {
        struct rule rule = ceiling->rules[i];

        if (rule.deny || !rule_is_for_requests(&rule) || !rule.name == of_names)
            policy_add(&rest, &rule);
        else
            policy_add_restrictions(&rest, ceiling, &rule);
    }
    policy_seal(&rest);
    return rest;
}

static void nothing_within_a_ceiling_reaches_what_it_refuses(void **state)
{
    size_t reached = 0, bounded = 0;

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        char high[TEXT_SIZE] = "", low[TEXT_SIZE] = "";
        AUTO_POLICY struct policy policy = {0};

        for (size_t count = 1 + choose(4); count > 0; count--)
            add_entry(high);
        AUTO(bounds_free)
        struct bounds bounds = {.ceiling = policy_of(high),
                                .has_ceiling = true,
                                .max_entries = SIZE_MAX,
                                .max_bytes = SIZE_MAX};

        /* It keeps each entry that the ceiling takes. */
        for (int i = 0; i < 8; i++) {
            size_t len = strlen(low);

            add_entry(low);
            if (!apply_ceiling(&bounds, low, &policy))
                low[len] = '\0';
        }
        assert_true(apply_ceiling(&bounds, low, &policy));
        bounded += policy.is_bounded;
        AUTO_POLICY struct policy for_names = without_request_allows(&bounds.ceiling, false);
        AUTO_POLICY struct policy for_addresses = without_request_allows(&bounds.ceiling, true);

        reached += count_all_reached(
            (struct comparison){&policy, {&bounds.ceiling, &for_names, &for_addresses}, low, high});
    }
    assert_true(reached > ROUNDS && bounded > ROUNDS / 100);
}

static void a_denial_never_allows_more(void **state)
{
    size_t reached = 0;

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        char before[TEXT_SIZE] = "", after[TEXT_SIZE];

        for (size_t count = 1 + choose(6); count > 0; count--)
            add_entry(before);
        add_entry_with_sign(memcpy(after, before, TEXT_SIZE), true);
        AUTO_POLICY struct policy wider = policy_of(before);
        AUTO_POLICY struct policy narrower = policy_of(after);

        assert_true(policy_is_within(&narrower, &wider));
        reached += count_all_reached((struct comparison){&narrower, {&wider}, after, before});
    }
    assert_true(reached > ROUNDS);
}

/* This is what a container gets back after a restart, and what `reload --all` takes on trust. */
static void a_policy_intersect_another_reaches_only_what_both_do(void **state)
{
    size_t reached = 0;

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        char texts[2][TEXT_SIZE] = {"", ""};

        for (size_t count = 2 + choose(8); count > 0; count--)
            add_entry(texts[count % 2]);
        AUTO_POLICY struct policy first = policy_of(texts[0]);
        AUTO_POLICY struct policy second = policy_of(texts[1]);
        AUTO_POLICY struct policy both = policy_of(texts[0]);

        assert_true(policy_is_within(&first, &first));
        policy_intersect(&both, &second);
        reached += count_all_reached((struct comparison){&both, {&first}, texts[1], texts[0]});
        count_all_reached((struct comparison){&both, {&second}, texts[0], texts[1]});
    }
    assert_true(reached > ROUNDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_policy_intersect_another_reaches_only_what_both_do),
        cmocka_unit_test(a_denial_never_allows_more),
        cmocka_unit_test(nothing_within_a_ceiling_reaches_what_it_refuses),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
