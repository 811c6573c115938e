#include "packets.h"

#define HEAD(flags, questions, additionals) "\x12\x34" flags "\0" questions "\0\0\0\0\0" additionals
#define QUESTION "\1A\4test\0\0\1\0\1"
#define OPT(size, version) "\0\0\x29" size "\0" version "\0\0\0\0"

static struct query query;

static int parse(const uint8_t *bytes, size_t len)
{
    return query_parse(bytes, len, &query);
}

static void upstream_gets_only_name_and_type(void **state)
{
    static const char fresh[] =
        "\xab\xcd\1\0\0\1\0\0\0\0\0\1\1a\4test\0\0\1\0\1" OPT("\x04\xd0", "\0");
    uint8_t out[QUERY_FRESH_SIZE_MAX];

    (void)state;
    assert_int_equal(
        parse(BYTES(HEAD("\0\x30", "\1", "\2") QUESTION "\0\0\x29\x10\0\0\0\x80\0\0\x06\0\x0a\0\2hi"
                                                        "\1x\0\0\x10\0\1\0\0\0\0\0\3\2hi")),
        0);
    assert_int_equal(question_write(&query.question, 0xabcd, true, out), sizeof(fresh) - 1);
    assert_memory_equal(out, fresh, sizeof(fresh) - 1);
}

static void size_stays_between_512_and_1232(void **state)
{
    (void)state;
    assert_int_equal(parse(BYTES(HEAD("\1\0", "\1", "\0") QUESTION)), 0);
    assert_int_equal(query.udp_size, 512);
    assert_int_equal(parse(BYTES(HEAD("\1\0", "\1", "\1") QUESTION OPT("\0\1", "\0"))), 0);
    assert_int_equal(query.udp_size, 512);
    assert_int_equal(parse(BYTES(HEAD("\1\0", "\1", "\1") QUESTION OPT("\xff\xff", "\0"))), 0);
    assert_int_equal(query.udp_size, 1232);
}

static void bad_queries_get_their_codes(void **state)
{
    static const struct {
        const uint8_t *bytes;
        size_t len;
        int result;
    } cases[] = {
        {BYTES("\x12\x34\1\0"), -EBADMSG},
        {BYTES(HEAD("\x81\0", "\1", "\0") QUESTION), -EBADMSG},
        {BYTES(HEAD("\x28\0", "\1", "\0") QUESTION), LDNS_RCODE_NOTIMPL},
        {BYTES(HEAD("\1\0", "\0", "\0")), LDNS_RCODE_FORMERR},
        {BYTES(HEAD("\1\0", "\2", "\0") QUESTION QUESTION), LDNS_RCODE_FORMERR},
        {BYTES(HEAD("\1\0", "\1", "\0") "\xc0\x0c\0\1\0\1"), LDNS_RCODE_FORMERR},
        {BYTES(HEAD("\1\0", "\1", "\0") "\xc0\x04\0\1\0\1"), LDNS_RCODE_FORMERR},
        {BYTES(HEAD("\1\0", "\1", "\0") "\x41x\0\0\1\0\1"), LDNS_RCODE_FORMERR},
        {BYTES(HEAD("\1\0", "\1", "\1") QUESTION), LDNS_RCODE_FORMERR},
        {BYTES(HEAD("\1\0", "\1", "\2") QUESTION OPT("\2\0", "\0") OPT("\2\0", "\0")),
         LDNS_RCODE_FORMERR},
        {BYTES(HEAD("\1\0", "\1", "\1") QUESTION OPT("\2\0", "\1")), RCODE_BAD_VERSION},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_int_equal(parse(cases[i].bytes, cases[i].len), cases[i].result);
}

static void longest_name_fits_and_one_more_byte_does_not(void **state)
{
    char name[DNS_NAME_SIZE] = {0}, back[DNS_NAME_SIZE];
    uint8_t out[QUERY_FRESH_SIZE_MAX];

    (void)state;
    for (size_t i = 0; i < NAME_LEN_MAX; i++)
        name[i] = i % 64 == 63 ? '.' : 'x';
    struct question question = question_of(name, LDNS_RR_TYPE_A);

    assert_int_equal(question_write(&question, 1, true, out), sizeof(out));
    assert_int_equal(parse(out, sizeof(out)), 0);
    assert_true(dname_to_text(&query.question.name, back));
    assert_string_equal(back, name);
    out[DNS_HEADER_SIZE + 3 * 64]++;
    assert_int_equal(parse(out, sizeof(out)), LDNS_RCODE_FORMERR);
}

static void a_label_cannot_pose_as_two_or_end_the_name(void **state)
{
    char text[DNS_NAME_SIZE];

    (void)state;
    assert_int_equal(parse(BYTES(HEAD("\1\0", "\1", "\0") "\7api.lab\4test\0\0\1\0\1")), 0);
    assert_false(dname_to_text(&query.question.name, text));
    assert_string_equal(text, "api?lab.test");
    assert_int_equal(parse(BYTES(HEAD("\1\0", "\1", "\0") "\1a\6test\0x\0\0\1\0\1")), 0);
    assert_false(dname_to_text(&query.question.name, text));
    assert_string_equal(text, "a.test?x");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(upstream_gets_only_name_and_type),
        cmocka_unit_test(size_stays_between_512_and_1232),
        cmocka_unit_test(bad_queries_get_their_codes),
        cmocka_unit_test(longest_name_fits_and_one_more_byte_does_not),
        cmocka_unit_test(a_label_cannot_pose_as_two_or_end_the_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
