#include "packets.h"

static size_t reply_len;

/* What a client that asks for a.test gets, when upstream sends `message`. */
static const char *relay(ldns_pkt *message, uint16_t type, size_t size)
{
    static uint8_t out[REPLY_SIZE_MAX];
    const struct packet *packet = pack(new_query("a.test", type));
    AUTO_FREE struct answer *answer = NULL;
    struct query query;

    assert_int_equal(query_parse(packet->bytes, packet->len, &query), 0);
    packet = pack(message);
    int err = answer_parse(&query.question, ID, packet->bytes, packet->len, &answer);

    if (err)
        return strerrorname_np(-err);
    struct reply reply = {.rcode = answer->rcode, .answer = answer, .ttl = answer->ttl};

    reply_len = reply_write(&query, &reply, out, size);
    return describe(out, reply_len);
}

static const char *relay_records(uint16_t type, const char *const *records)
{
    return relay(new_reply("a.test", type, records), type, REPLY_SIZE_MAX);
}

static void only_the_questions_own_chain_is_kept(void **state)
{
    (void)state;
    assert_string_equal(
        relay_records(LDNS_RR_TYPE_A,
                      RECORDS("C.other. 60 A 192.0.2.1", "x.test. 1 A 192.0.2.66",
                              "b.test. 30 CNAME c.OTHER.", "b.test. 1 A 192.0.2.67",
                              "A.test. 90 CNAME b.test.", "c.other. 1 AAAA 2001:db8::66",
                              "c.other. 1 CH A 192.0.2.68", "+c.other. 1 A 192.0.2.69", SOA)),
        "NOERROR; a.test. 30 CNAME b.test.; b.test. 30 CNAME c.other.; c.other. 30 A 192.0.2.1");
}

static void a_cname_question_is_not_followed(void **state)
{
    (void)state;
    assert_string_equal(relay_records(LDNS_RR_TYPE_CNAME, RECORDS("a.test. 9 CNAME b.test.",
                                                                  "b.test. 9 CNAME c.test.")),
                        "NOERROR; a.test. 9 CNAME b.test.");
}

static ldns_pkt *new_chain(int links)
{
    ldns_pkt *message =
        new_reply("a.test", LDNS_RR_TYPE_A, RECORDS("a.test. 9 CNAME n1.cdn.test."));

    for (int i = 1; i <= links; i++) {
        AUTO_FREE char *text = i < links
                                   ? xasprintf("n%d.cdn.test. 9 CNAME n%d.cdn.test.", i, i + 1)
                                   : xasprintf("n%d.cdn.test. 9 A 192.0.2.1", i);

        add_record(message, text);
    }
    return message;
}

static void chains_are_compressed_and_bounded(void **state)
{
    (void)state;
    assert_true(text_ends_with(relay(new_chain(ANSWER_CHAIN_MAX), LDNS_RR_TYPE_A, DNS_PLAIN_SIZE),
                               "; n16.cdn.test. 9 A 192.0.2.1"));
    assert_string_equal(relay(new_chain(ANSWER_CHAIN_MAX + 1), LDNS_RR_TYPE_A, 512), "EBADMSG");
    assert_string_equal(relay_records(LDNS_RR_TYPE_A, RECORDS("a.test. 9 CNAME b.test.",
                                                              "b.test. 9 CNAME a.test.")),
                        "EBADMSG");
}

static void negative_answers_keep_their_soa_and_no_address(void **state)
{
    ldns_pkt *message = new_reply("a.test", LDNS_RR_TYPE_A, RECORDS("a.test. 9 A 192.0.2.1", SOA));

    (void)state;
    ldns_pkt_set_rcode(message, LDNS_RCODE_NXDOMAIN);
    assert_string_equal(relay(message, LDNS_RR_TYPE_A, DNS_PLAIN_SIZE),
                        "NXDOMAIN; test. 60 SOA ns.test. root.test. 1 2 3 4 60");
    assert_string_equal(relay_records(LDNS_RR_TYPE_A, RECORDS("a.test. 9 CNAME b.test.")),
                        "NOERROR; a.test. 0 CNAME b.test.");
}

static void ttls_are_capped(void **state)
{
    (void)state;
    assert_string_equal(relay_records(LDNS_RR_TYPE_A, RECORDS("a.test. 2000000000 A 192.0.2.1")),
                        "NOERROR; a.test. 86400 A 192.0.2.1");
    assert_string_equal(relay_records(LDNS_RR_TYPE_A, RECORDS("a.test. 4000000000 A 192.0.2.1")),
                        "NOERROR; a.test. 0 A 192.0.2.1");
}

static void other_types_pass_unchanged(void **state)
{
    static const char *const records[] = {
        "MX 10 mail.a.test.",
        "SRV 1 2 443 a.test.",
        "PTR b.a.test.",
        "NS ns.a.test.",
        "TXT \"one\" \"\" \"two\"",
        "NAPTR 1 2 \"s\" \"SIP\" \"\" _sip.a.test.",
        "CAA 0 issue \"ca.test\"",
        "TYPE4242 \\# 2 c00c",
    };

    (void)state;
    for (size_t i = 0; i < COUNT(records); i++) {
        AUTO_FREE char *type = must(strndup(records[i], strcspn(records[i], " ")));
        AUTO_FREE char *expected = xasprintf("NOERROR; a.test. 9 %s", records[i]);

        assert_string_equal(
            relay_records(ldns_get_rr_type_by_name(type), RECORDS(strchr(expected, ' ') + 1)),
            expected);
    }
}

static void services_lose_hints_and_ech(void **state)
{
    (void)state;
    assert_string_equal(
        relay_records(LDNS_RR_TYPE_HTTPS,
                      RECORDS("a.test. 9 HTTPS 1 . mandatory=alpn,ech alpn=h2 "
                              "port=8443 ipv4hint=192.0.2.1 ech=AAAA ipv6hint=::1")),
        "NOERROR; a.test. 9 HTTPS 1 . mandatory=alpn alpn=h2 port=8443");
    assert_string_equal(relay_records(LDNS_RR_TYPE_SVCB,
                                      RECORDS("a.test. 9 SVCB 1 b.test. mandatory=ech ech=AAAA")),
                        "NOERROR; a.test. 9 SVCB 1 b.test.");
}

static ldns_pkt *new_addresses(int count)
{
    ldns_pkt *message = new_reply("a.test", LDNS_RR_TYPE_A, NULL);

    while (count--)
        add_record(message, "a.test. 9 A 192.0.2.1");
    return message;
}

static void large_answers_are_truncated_and_bounded(void **state)
{
    (void)state;
    assert_true(text_starts_with(relay(new_addresses(30), LDNS_RR_TYPE_A, 512), "NOERROR; a"));
    assert_true(text_starts_with(relay(new_addresses(31), LDNS_RR_TYPE_A, 512), "NOERROR TC; a"));
    assert_int_equal(reply_len, 24 + 30 * 16);
    relay(new_addresses(1022), LDNS_RR_TYPE_A, REPLY_SIZE_MAX);
    assert_int_equal(reply_len, 24 + 1022 * 16);
    assert_string_equal(relay(new_addresses(1023), LDNS_RR_TYPE_A, REPLY_SIZE_MAX), "EBADMSG");
}

static void replies_must_match_and_succeed(void **state)
{
    ldns_pkt *wrong_id = new_addresses(1), *truncated = new_addresses(1);
    ldns_pkt *refused = new_addresses(1), *bad_version = new_addresses(1);

    (void)state;
    ldns_pkt_set_id(wrong_id, ID + 1);
    ldns_pkt_set_tc(truncated, true);
    ldns_pkt_set_rcode(refused, LDNS_RCODE_REFUSED);
    ldns_pkt_set_edns_extended_rcode(bad_version, 1);
    assert_string_equal(relay(wrong_id, LDNS_RR_TYPE_A, 512), "ENOMSG");
    assert_string_equal(relay(new_query("a.test", 1), LDNS_RR_TYPE_A, 512), "ENOMSG");
    assert_string_equal(relay(new_reply("b.test", 1, NULL), LDNS_RR_TYPE_A, 512), "ENOMSG");
    assert_string_equal(relay(new_addresses(1), LDNS_RR_TYPE_AAAA, 512), "ENOMSG");
    assert_string_equal(relay(truncated, LDNS_RR_TYPE_A, 512), "EMSGSIZE");
    assert_string_equal(relay(refused, LDNS_RR_TYPE_A, 512), "EREMOTEIO");
    assert_string_equal(relay(bad_version, LDNS_RR_TYPE_A, 512), "EREMOTEIO");
}

static void no_prefix_of_a_reply_is_an_answer(void **state)
{
    const struct packet *packet = pack(new_chain(3));
    struct question question = question_of("a.test", LDNS_RR_TYPE_A);

    (void)state;
    for (size_t len = 1; len < packet->len; len++) {
        AUTO_FREE uint8_t *prefix = memcpy(xcalloc(len, 1), packet->bytes, len);
        struct answer *answer = NULL;

        assert_true(answer_parse(&question, ID, prefix, len, &answer) < 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_questions_own_chain_is_kept),
        cmocka_unit_test(a_cname_question_is_not_followed),
        cmocka_unit_test(chains_are_compressed_and_bounded),
        cmocka_unit_test(negative_answers_keep_their_soa_and_no_address),
        cmocka_unit_test(ttls_are_capped),
        cmocka_unit_test(other_types_pass_unchanged),
        cmocka_unit_test(services_lose_hints_and_ech),
        cmocka_unit_test(large_answers_are_truncated_and_bounded),
        cmocka_unit_test(replies_must_match_and_succeed),
        cmocka_unit_test(no_prefix_of_a_reply_is_an_answer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
