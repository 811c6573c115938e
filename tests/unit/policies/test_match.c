/*
 * Seeded random policies, against a model that shares no code with the matcher: it tries every
 * entry in turn, by its text, with fnmatch(). The world is small, so that entries often overlap.
 */
#include <fnmatch.h>

#include "policies/ceiling.h"
#include "tests/unit/policies/reading.h"

#define ROUNDS 1500
#define ENTRIES_MAX 10
#define TEXT_SIZE 64
#define TCP_UDP (PROTOCOL_TCP | PROTOCOL_UDP)

static const struct ports {
    const char *text;
    uint8_t protocols;
    uint16_t min, max;
} port_choices[] = {
    {"", PROTOCOL_ALL, 0, 65535},
    {":*", PROTOCOL_ALL, 0, 65535},
    {":80", TCP_UDP, 80, 80},
    {":80-90/tcp", PROTOCOL_TCP, 80, 90},
    {":443/udp", PROTOCOL_UDP, 443, 443},
    {":*/tcp", PROTOCOL_TCP, 0, 65535},
};

struct model_entry {
    char host[TEXT_SIZE]; /* as written */
    bool is_network, deny;
    unsigned first, size; /* of a network, by the last byte */
    const struct ports *ports;
    uint32_t flags;
};

struct model {
    struct model_entry entries[ENTRIES_MAX];
    size_t count;
    bool bare_subtree;
};

struct question {
    char host[TEXT_SIZE];
    bool is_address;
    unsigned last_byte;
    uint8_t protocol;
    uint16_t port;
};

static void choose_name(char name[TEXT_SIZE], const char *start, size_t labels_max)
{
    static const char *const labels[] = {"a.", "b.", "ab.", "aab."};
    int len = snprintf(name, TEXT_SIZE, "%s", start);

    for (size_t count = 1 + choose(labels_max); count > 0; count--)
        len += snprintf(name + len, TEXT_SIZE - (size_t)len, "%s", CHOOSE(labels));
    snprintf(name + len, TEXT_SIZE - (size_t)len, "test");
}

static void choose_entry(struct model_entry *entry)
{
    static const char *const starts[] = {"", "", "*.", ".", "a*.", "*b.", "a*b.", "*a*b*."};
    unsigned host_bits = (unsigned)choose(4);
    size_t kind = choose(12);

    *entry = (struct model_entry){.deny = choose(4) == 0, .ports = &CHOOSE(port_choices)};
    if (kind == 0) {
        strcpy(entry->host, "*");
        entry->deny &= entry->ports->protocols != PROTOCOL_ALL;
    } else if (kind < 5) {
        entry->is_network = true;
        entry->size = 1U << host_bits;
        entry->first = (unsigned)choose(8) >> host_bits << host_bits;
        snprintf(entry->host, TEXT_SIZE, kind % 2 ? "192.0.2.%u/%u" : "[2001:db8::%u/%u]",
                 entry->first, (kind % 2 ? 32 : 128) - host_bits);
    } else {
        choose_name(entry->host, CHOOSE(starts), 2);
        entry->flags = entry->deny ? 0 : (uint32_t)choose(4) * FOUND_PRIVATE;
    }
}

static struct policy choose_policy(struct model *model, size_t entries_max)
{
    char text[ENTRIES_MAX * 2 * TEXT_SIZE];
    int len;

    model->count = choose(entries_max + 1);
    model->bare_subtree = choose(5) == 0;
    len = snprintf(text, sizeof(text), "%s", model->bare_subtree ? "bare-names=subtree" : "");
    for (struct model_entry *entry = model->entries; entry < model->entries + model->count;
         entry++) {
        choose_entry(entry);
        len += snprintf(text + len, sizeof(text) - (size_t)len, " %s%s%s%s%s",
                        entry->deny ? "!" : "", entry->host, entry->ports->text,
                        entry->flags & FOUND_PRIVATE ? "+private" : "",
                        entry->flags & FOUND_UNCHECKED ? "+unchecked" : "");
    }
    return policy_of(text);
}

static struct question choose_question(void)
{
    static const uint8_t protocols[] = {0, PROTOCOL_TCP, PROTOCOL_UDP, PROTOCOL_PING};
    static const uint16_t ports[] = {79, 80, 90, 91, 443, 65535};
    struct question question = {
        .is_address = choose(3) == 0,
        .last_byte = (unsigned)choose(9),
        .protocol = CHOOSE(protocols),
    };

    question.port = question.protocol & TCP_UDP ? CHOOSE(ports) : 0;
    if (question.is_address)
        snprintf(question.host, TEXT_SIZE, choose(2) ? "192.0.2.%u" : "2001:db8::%u",
                 question.last_byte);
    else
        choose_name(question.host, "", 3);
    return question;
}

static size_t dots(const char *text)
{
    size_t count = 0;

    for (; *text; text++)
        count += *text == '.';
    return count;
}

static bool model_has_host(const struct model *model, const struct model_entry *entry,
                           const struct question *question)
{
    const char *pattern = entry->host;
    const char *name = question->host;
    const char *bare = pattern + (pattern[0] == '.');

    if (strcmp(pattern, "*") == 0)
        return true;
    if (entry->is_network || question->is_address)
        return entry->is_network && question->is_address &&
               !strchr(pattern, ':') == !strchr(name, ':') &&
               question->last_byte - entry->first < entry->size;
    if (strchr(pattern, '*'))
        return fnmatch(pattern, name, 0) == 0 &&
               (text_starts_with(pattern, "*.") || dots(pattern) == dots(name));

    AUTO_FREE char *below = xasprintf(".%s", bare);

    return strcmp(name, bare) == 0 ||
           ((pattern[0] == '.' || model->bare_subtree) && text_ends_with(name, below));
}

static uint32_t model_ask(const struct model *model, const struct question *question)
{
    uint32_t found = 0;

    for (const struct model_entry *entry = model->entries; entry < model->entries + model->count;
         entry++) {
        const struct ports *ports = entry->ports;
        bool is_star = strcmp(entry->host, "*") == 0;
        bool has_port = question->protocol
                            ? (ports->protocols & question->protocol) &&
                                  ports->min <= question->port && question->port <= ports->max
                            : !entry->deny || ports->protocols == PROTOCOL_ALL;

        if (!model_has_host(model, entry, question))
            continue;
        found |= entry->deny || is_star ? 0 : FOUND_LISTED;
        /* What concerns the broker goes by TCP, whichever protocol is asked about. */
        if (!entry->deny && (ports->protocols & PROTOCOL_TCP) &&
            (!question->protocol || (ports->min <= question->port && question->port <= ports->max)))
            found |= FOUND_WHOLE;
        if (has_port && entry->deny)
            found |= FOUND_DENY;
        else if (has_port)
            found |= is_star ? FOUND_ANY
                             : FOUND_ALLOW | entry->flags | (entry->size == 1 ? FOUND_EXACT : 0) |
                                   (!entry->is_network && ports->min ? FOUND_PORT_NAMED : 0);
    }
    return found;
}

static struct match ask(const struct policy *policy, const struct question *question)
{
    struct addr addr;

    if (addr_parse(question->host, &addr) == 0)
        return policy_match_address(policy, &addr, question->protocol, question->port);
    return policy_match_name(policy, question->host, question->protocol, question->port);
}

static void the_matcher_agrees_with_the_model(void **state)
{
    uint32_t ever_found = 0;

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        struct model model;
        AUTO_POLICY struct policy policy = choose_policy(&model, ENTRIES_MAX);
        AUTO_FREE char *text = policy_format(&policy);

        for (int i = 0; i < 40; i++) {
            struct question question = choose_question();
            struct match match = ask(&policy, &question);

            if (match.found != model_ask(&model, &question))
                fail_msg("%s, port %u, protocol %u: found %#x under\n%s", question.host,
                         question.port, question.protocol, match.found, text);
            assert_int_equal(!match.rule, !(match.found & ~(uint32_t)(FOUND_LISTED | FOUND_WHOLE)));
            assert_int_equal(match.rule && match.rule->deny, match.found & FOUND_DENY);
            ever_found |= match.found;
        }
    }
    assert_int_equal(ever_found, (0xff & ~FOUND_AUDIT) | FOUND_PORT_NAMED | FOUND_WHOLE);
}

static void a_policy_within_a_ceiling_allows_no_more_than_it(void **state)
{
    size_t allowed = 0;

    (void)state;
    for (int round = 0; round < 4 * ROUNDS; round++) {
        struct model low;
        struct model high;
        AUTO_POLICY struct policy policy = choose_policy(&low, 1);
        AUTO_POLICY struct policy ceiling = choose_policy(&high, ENTRIES_MAX);
        struct error error;

        if (policy.count == 0 || policy_check_ceiling(&policy, &ceiling, &error) < 0)
            continue;
        for (int i = 0; i < 100; i++) {
            struct question question = choose_question();
            uint32_t mine = model_ask(&low, &question) & ~(uint32_t)(FOUND_DENY | FOUND_LISTED);
            uint32_t theirs = model_ask(&high, &question) | FOUND_EXACT | FOUND_PORT_NAMED;

            assert_true((theirs & FOUND_ANY) || (mine & ~theirs) == 0);
            allowed += mine != 0;
        }
    }
    assert_true(allowed > 1000);
}

static void the_narrowest_entry_decides(void **state)
{
    static const char *const cases[][2] = {
        {"ab.a.test", "ab.a.test:80"}, {"ac.a.test", "a*.a.test"}, {"c.a.test", "*.a.test"},
        {"a.test", ".a.test"},         {"other.test", "*"},        {"no.a.test", "!n*.a.test"},
        {"192.0.2.1", "192.0.2.0/30"},
    };
    AUTO_POLICY struct policy policy = policy_of(
        "* .a.test *.a.test a*.a.test ab.a.test ab.a.test:80 no.a.test !n*.a.test 192.0.2.0/24 "
        "192.0.2.0/30");
    char text[RULE_TEXT_SIZE];

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct question question = {.protocol = PROTOCOL_TCP, .port = 80};

        text_copy(question.host, TEXT_SIZE, cases[i][0]);
        assert_string_equal(rule_format(ask(&policy, &question).rule, text), cases[i][1]);
    }
}

static void a_bare_label_never_becomes_a_wildcard(void **state)
{
    AUTO_POLICY struct policy policy = policy_of("bare-names=subtree com internal mode=audit");

    (void)state;
    assert_int_equal(policy_match_name(&policy, "example.com", 0, 0).found, FOUND_AUDIT);
    assert_true(policy_match_name(&policy, "db.internal", 0, 0).found & FOUND_ALLOW);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_matcher_agrees_with_the_model),
        cmocka_unit_test(a_policy_within_a_ceiling_allows_no_more_than_it),
        cmocka_unit_test(the_narrowest_entry_decides),
        cmocka_unit_test(a_bare_label_never_becomes_a_wildcard),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
