/*
 * Every input of the verdict, with up to two names, against a model of the steps in
 * docs/architecture.md. The model keeps no running result: each step looks at all the names again.
 */
#include "base/addr.h"
#include "bpf/verdict.h"

#include "tests/unit/unit.h"

#define LISTS (FOUND_ALLOW | FOUND_LISTED)
#define PLACES (PLACE_NO_SOCKET + 1)
#define NO_NAME UINT32_MAX

struct world {
    struct attempt attempt;
    bool is_metadata, is_docker_dns;
    uint32_t by_address, by_shown; /* the latter may be NO_NAME */
    struct fact names[2];
    size_t count;
};

struct outcome {
    enum action action;
    enum reason reason;
};

static bool is_shut(const struct world *world)
{
    for (size_t i = 0; i < world->count; i++)
        if (world->names[i].found & FOUND_DENY)
            return true;
    return false;
}

static bool may_lead_there(const struct world *world, const struct fact *name)
{
    bool is_covered = world->by_address & FOUND_BOUNDED ? world->by_address & FOUND_ALLOW
                                                        : world->by_address & FOUND_LISTED;

    return name->guard == GUARD_NONE || is_covered ||
           (name->guard == GUARD_PRIVATE && (name->found & FOUND_PRIVATE));
}

static enum reason model_name(const struct world *world, const struct fact *name)
{
    bool is_quic = world->attempt.protocol == PROTOCOL_UDP && world->attempt.port == 443;

    if ((name->found & FOUND_DENY) || (name->is_remembered && is_shut(world)))
        return REASON_DENIED;
    if (!(name->found & FOUND_LISTED))
        return REASON_NAME_NOT_LISTED;
    if (!(name->found & FOUND_ALLOW))
        return REASON_PORT_NOT_LISTED;
    if (!may_lead_there(world, name))
        return name->guard == GUARD_PRIVATE ? REASON_PRIVATE_ADDRESS : REASON_SPECIAL_ADDRESS;
    if (is_quic && !(name->found & FOUND_UNCHECKED))
        return REASON_QUIC;
    return name->is_expired && !world->attempt.established && world->attempt.way != WAY_BROKERS
               ? REASON_GRANT_EXPIRED
               : REASON_NAME_RULE;
}

static bool any_admits(const struct world *world, uint32_t with_flags)
{
    for (size_t i = 0; i < world->count; i++)
        if (model_name(world, &world->names[i]) == REASON_NAME_RULE &&
            (world->names[i].found & with_flags) == with_flags)
            return true;
    return false;
}

static enum reason model_name_check(const struct world *world)
{
    bool is_web = world->attempt.port == 80 || world->attempt.port == 443;

    if (world->by_shown != NO_NAME && !(world->by_shown & FOUND_ALLOW))
        return REASON_SERVER_NAME;
    if (!is_web && any_admits(world, FOUND_PORT_NAMED))
        return REASON_NAME_RULE;
    if (world->attempt.opens == OPENS_BADLY || (world->attempt.opens == OPENS_OTHERWISE && is_web))
        return REASON_BAD_OPENING;
    return REASON_NAME_RULE;
}

/* Steps 6 and 7. */
static struct outcome model_by_names(const struct world *world)
{
    bool audits = world->by_address & FOUND_AUDIT, is_tcp = world->attempt.protocol == PROTOCOL_TCP;
    bool needs_no_name = world->by_address & (FOUND_ALLOW | FOUND_ANY | FOUND_AUDIT);
    enum reason reason =
        world->by_address & FOUND_LISTED ? REASON_PORT_NOT_LISTED : REASON_NOT_LISTED;

    if (any_admits(world, FOUND_UNCHECKED) || (any_admits(world, 0) && !is_tcp))
        return (struct outcome){ACTION_PASS, REASON_NAME_RULE};
    if (any_admits(world, 0)) {
        reason = model_name_check(world);
        return (struct outcome){
            reason == REASON_NAME_RULE || audits ? ACTION_CHECK_NAME : ACTION_REFUSE, reason};
    }
    if (is_shut(world) && needs_no_name)
        return (struct outcome){ACTION_REFUSE, REASON_DENIED};
    /* The flow's own name explains a refusal; else the one that was answered last. */
    if (world->count > 0)
        reason = model_name(
            world,
            &world->names[world->names[world->count - 1].is_remembered ? world->count - 1 : 0]);
    if (!audits)
        return (struct outcome){ACTION_REFUSE, reason};
    return (struct outcome){is_tcp && world->count > 0 ? ACTION_CHECK_NAME : ACTION_PASS, reason};
}

static struct outcome model_without_broker(const struct world *world)
{
    if (world->attempt.place == PLACE_OWN_DNS)
        return (struct outcome){ACTION_PASS, REASON_LOCAL};
    if (world->attempt.is_quarantined && world->attempt.place != PLACE_LOCAL &&
        world->attempt.place != PLACE_OWN_SOCKET)
        return (struct outcome){ACTION_REFUSE, REASON_QUARANTINED};
    if (world->attempt.place == PLACE_OTHER_DNS || world->is_docker_dns)
        return (struct outcome){ACTION_REFUSE, REASON_DNS_BYPASS};
    if (world->by_address & FOUND_DENY)
        return (struct outcome){ACTION_REFUSE, REASON_DENIED};
    if (world->is_metadata && !(world->by_address & FOUND_EXACT))
        return (struct outcome){ACTION_REFUSE, REASON_METADATA};
    if (world->attempt.place == PLACE_LOCAL || world->attempt.place == PLACE_OWN_SOCKET)
        return (struct outcome){ACTION_PASS, REASON_LOCAL};
    if (world->by_shown != NO_NAME && (world->by_shown & FOUND_DENY))
        return (struct outcome){ACTION_REFUSE, REASON_DENIED};
    if (world->attempt.opens == OPENS_UNSTEADY)
        return (struct outcome){world->by_address & FOUND_AUDIT ? ACTION_PASS : ACTION_REFUSE,
                                world->attempt.place == PLACE_NO_SOCKET ? REASON_NO_LISTENER
                                                                        : REASON_ZERO_COPY};
    if ((world->by_address & FOUND_ALLOW) && !is_shut(world))
        return (struct outcome){ACTION_PASS, REASON_ADDRESS_RULE};
    if ((world->by_address & FOUND_ANY) && !is_shut(world))
        return (struct outcome){ACTION_PASS,
                                any_admits(world, 0) ? REASON_NAME_RULE : REASON_UNRESTRICTED};
    struct outcome outcome = model_by_names(world);

    if (world->attempt.place == PLACE_NO_SOCKET && outcome.reason != REASON_NAME_RULE &&
        outcome.reason != REASON_DENIED)
        outcome.reason = REASON_NO_LISTENER;
    return outcome;
}

static bool wants_broker(uint32_t found)
{
    return (found & FOUND_FORCED) || ((found & FOUND_REQUESTS) && !(found & FOUND_WHOLE));
}

static bool is_held(uint32_t found)
{
    return (found & FOUND_OWN_REQUESTS) && !(found & FOUND_WHOLE);
}

static bool name_wants_broker(const struct world *world, uint32_t found)
{
    return wants_broker(world->by_address | found) || is_held(world->by_address) || is_held(found);
}

static struct outcome model(const struct world *world)
{
    struct outcome outcome = model_without_broker(world);
    const struct attempt *attempt = &world->attempt;
    bool shows = world->by_shown != NO_NAME, is_tcp = attempt->protocol == PROTOCOL_TCP;
    bool is_brokered = name_wants_broker(world, shows ? world->by_shown : 0);

    if (outcome.action == ACTION_REFUSE || outcome.reason == REASON_LOCAL)
        return outcome;
    for (size_t i = 0; i < world->count && !(shows && (world->by_shown & FOUND_UNCHECKED)); i++)
        is_brokered |= name_wants_broker(world, world->names[i].found);
    is_brokered &= attempt->way != WAY_BROKERS;
    if (is_brokered && is_tcp)
        return attempt->way == WAY_MAY_REDIRECT
                   ? (struct outcome){ACTION_BROKER, outcome.reason}
                   : (struct outcome){ACTION_REFUSE, REASON_NOT_BROKERED};
    if (is_brokered && attempt->protocol == PROTOCOL_UDP)
        return (struct outcome){ACTION_REFUSE, REASON_QUIC};
    if (outcome.action == ACTION_PASS && is_tcp && (world->by_address & FOUND_WATCHED))
        outcome.action = ACTION_WATCH_NAME;
    return outcome;
}

static uint64_t reasons_seen;

static void compare(const struct world *world)
{
    struct evidence evidence = evidence_start(&world->attempt, world->by_address);
    struct verdict nameless = verdict_of(&world->attempt, &evidence);
    bool denies = is_shut(world) || (world->by_shown != NO_NAME && (world->by_shown & FOUND_DENY));

    for (size_t i = 0; i < world->count; i++)
        denies |= name_wants_broker(world, world->names[i].found);
    denies |= world->by_shown != NO_NAME && name_wants_broker(world, world->by_shown);
    denies |= wants_broker(world->by_address) || (world->by_address & FOUND_WATCHED);
    bool needs_names = evidence_needs_names(&evidence, denies);
    struct outcome expected = model(world);

    for (size_t i = 0; i < world->count; i++)
        evidence_add(&evidence, &world->attempt, &world->names[i]);
    if (world->by_shown != NO_NAME)
        evidence_show(&evidence, world->by_shown);
    struct verdict verdict = verdict_of(&world->attempt, &evidence);

    if (verdict.action != expected.action || verdict.reason != expected.reason ||
        (!needs_names && nameless.action != verdict.action))
        fail_msg("%d %d, not %d %d: address %#x, %zu names %#x %#x, shown %#x, port %d/%d",
                 verdict.action, verdict.reason, expected.action, expected.reason,
                 world->by_address, world->count, world->names[0].found, world->names[1].found,
                 world->by_shown, world->attempt.port, world->attempt.protocol);
    reasons_seen |= 1ULL << verdict.reason;
}

static const uint32_t name_founds[] = {
    0,
    FOUND_LISTED,
    LISTS,
    LISTS | FOUND_PRIVATE,
    LISTS | FOUND_PORT_NAMED,
    LISTS | FOUND_UNCHECKED,
    LISTS | FOUND_PRIVATE | FOUND_UNCHECKED,
    LISTS | FOUND_REQUESTS | FOUND_OWN_REQUESTS,
    LISTS | FOUND_REQUESTS | FOUND_OWN_REQUESTS | FOUND_WHOLE | FOUND_UNCHECKED,
    FOUND_FORCED,
    FOUND_DENY,
    FOUND_DENY | LISTS | FOUND_PRIVATE | FOUND_UNCHECKED,
};

#define GRANTED_NAMES (COUNT(name_founds) * 3 * 2)
#define ALL_NAMES (COUNT(name_founds) * 3 * 3)

static struct fact name_number(size_t number)
{
    size_t rest = number / COUNT(name_founds);

    return (struct fact){name_founds[number % COUNT(name_founds)], rest % 3, rest / 3 == 1,
                         rest / 3 == 2, false};
}

static void with_every_name(struct world world, bool pairs_too)
{
    compare(&world);
    for (size_t first = 0; first < ALL_NAMES; first++) {
        world.names[0] = name_number(first);
        world.count = 1;
        compare(&world);
        world.count = 2;
        for (size_t second = 0; pairs_too && first < GRANTED_NAMES && second < ALL_NAMES;
             second++) {
            world.names[1] = name_number(second);
            compare(&world);
        }
    }
}

static void with_every_stream(struct world world, bool pairs_too)
{
    static const uint32_t shown[] = {NO_NAME,
                                     FOUND_LISTED,
                                     LISTS,
                                     LISTS | FOUND_FORCED,
                                     LISTS | FOUND_WHOLE | FOUND_UNCHECKED,
                                     FOUND_DENY | LISTS};
    static const uint16_t ports[][2] = {{PROTOCOL_TCP, 80},
                                        {PROTOCOL_TCP, 443},
                                        {PROTOCOL_TCP, 7},
                                        {PROTOCOL_UDP, 443},
                                        {PROTOCOL_UDP, 7},
                                        {PROTOCOL_PING, 0},
                                        {0, 0}};

    for (size_t i = 0; i < 2 * COUNT(ports); i++) {
        world.attempt.protocol = ports[i / 2][0];
        world.attempt.port = ports[i / 2][1];
        world.attempt.established = i % 2;
        for (size_t k = 0; k < (ports[i / 2][0] == PROTOCOL_TCP ? 4 * COUNT(shown) : 1); k++) {
            world.attempt.opens = k % 4;
            world.by_shown = shown[k / 4];
            with_every_name(world, pairs_too);
        }
    }
}

static void every_input_gets_the_models_verdict(void **state)
{
    static const char *const addresses[] = {"192.0.2.1", "169.254.169.254", "127.0.0.11"};
    static const uint32_t listings[] = {0, FOUND_LISTED, LISTS, LISTS | FOUND_EXACT};
    static const uint32_t brokerings[] = {0, FOUND_WATCHED | FOUND_WHOLE, FOUND_REQUESTS,
                                          FOUND_REQUESTS | FOUND_OWN_REQUESTS, FOUND_FORCED};
    uint32_t all_reasons = (1U << (REASON_DNS_BYPASS + 1)) - 1 - (1U << REASON_INBOUND);

    (void)state;
    for (size_t i = 0; i < COUNT(addresses) * PLACES; i++) {
        struct world world = {.attempt.place = i % PLACES,
                              .is_metadata = i / PLACES == 1,
                              .is_docker_dns = i / PLACES == 2};

        assert_int_equal(addr_parse(addresses[i / PLACES], &world.attempt.addr), 0);
        for (size_t k = 0; k < 16 * COUNT(listings); k++) {
            world.by_address = listings[k / 16] | (k & 1 ? FOUND_DENY : 0) |
                               (k & 2 ? FOUND_ANY : 0) | (k & 4 ? FOUND_AUDIT : 0) |
                               (k & 8 ? FOUND_BOUNDED : 0);
            /* Elsewhere the address settles it, or two names do as they do here. */
            with_every_stream(world, i == 0 && !(k & 1));
            struct world quarantined = world;

            quarantined.attempt.is_quarantined = true;
            quarantined.attempt.way = k % 3;
            with_every_stream(quarantined, false);
            for (size_t way = 0; i == 0 && way < 3 * COUNT(brokerings); way++) {
                struct world brokered = world;

                brokered.attempt.way = way % 3;
                brokered.by_address |= brokerings[way / 3];
                with_every_stream(brokered, k == 0 && way == WAY_MAY_REDIRECT);
            }
        }
    }
    assert_int_equal(reasons_seen, all_reasons | 1U << REASON_SERVER_NAME |
                                       1U << REASON_BAD_OPENING | 1U << REASON_NO_LISTENER |
                                       1ULL << REASON_NOT_BROKERED | 1ULL << REASON_ZERO_COPY |
                                       1ULL << REASON_QUARANTINED);
}

static void a_shown_name_alone_opens_no_address(void **state)
{
    struct attempt attempt = {.port = 7, .protocol = PROTOCOL_TCP, .established = true};

    (void)state;
    for (enum name_role role = NAME_ADMITTED; role <= NAME_SHOWN; role++) {
        struct evidence evidence = evidence_start(&attempt, 0);

        evidence_add_mark(&evidence, &attempt, LISTS, GUARD_NONE, role);
        assert_int_equal(verdict_of(&attempt, &evidence).action == ACTION_REFUSE,
                         role == NAME_SHOWN);
    }
}

static void metadata_is_known_behind_every_translator(void **state)
{
    static const char *const hidden[] = {
        "::ffff:169.254.169.254",     "64:ff9b::a9fe:a9fe",       "64:ff9b:1::a9fe:a9fe",
        "64:ff9b:1:7:7:7:a9fe:a9fe",  "64:ff9b:1:a9fe:a9:fe00::", "64:ff9b:1:7a9:fe:a9fe::",
        "64:ff9b:1:7:a9:fea9:fe00:0", "2002:a9fe:a9fe::1",        "64:ff9b:1::6464:64c8",
    };
    static const char *const others[] = {"64:ff9b:2::a9fe:a9fe", "64:ff9b::1:a9fe:a9fe",
                                         "64:ff9b:1::c000:201", "2002:c000:201::a9fe:a9fe"};
    struct addr addr;

    (void)state;
    for (size_t i = 0; i < COUNT(hidden); i++)
        assert_true(addr_parse(hidden[i], &addr) == 0 && addr_is_metadata(&addr));
    for (size_t i = 0; i < COUNT(others); i++)
        assert_true(addr_parse(others[i], &addr) == 0 && !addr_is_metadata(&addr));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_input_gets_the_models_verdict),
        cmocka_unit_test(a_shown_name_alone_opens_no_address),
        cmocka_unit_test(metadata_is_known_behind_every_translator),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
