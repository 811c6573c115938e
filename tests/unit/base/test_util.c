#include "tests/unit/unit.h"

static void numbers_are_digits_alone_and_bounded(void **state)
{
    static const char *const bad[] = {
        "", "-1", "+1", " 1", "1 ", "0x1", "1.0", "101", "18446744073709551616"};
    uint64_t number = 7;

    (void)state;
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_true(parse_number(bad[i], 100, &number) < 0);
    assert_int_equal(number, 7);
    assert_int_equal(parse_number("18446744073709551615", UINT64_MAX, &number), 0);
    assert_true(number == UINT64_MAX);
}

static void durations_add_their_parts(void **state)
{
    static const struct {
        const char *text;
        uint64_t seconds;
    } good[] = {{"90", 90}, {"90s", 90}, {"10m", 600}, {"1h30m", 5400}, {"2d", 172800}};
    static const char *const bad[] = {"", "m", "1h30", "1.5h", "-1s", "1w", "99999999999d"};
    uint64_t seconds = 0;

    (void)state;
    for (size_t i = 0; i < COUNT(good); i++) {
        assert_int_equal(parse_duration(good[i].text, &seconds), 0);
        assert_int_equal(seconds, good[i].seconds);
    }
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_true(parse_duration(bad[i], &seconds) < 0);
}

static void escaped_text_is_printable_and_unambiguous(void **state)
{
    AUTO_FREE char *escaped = text_escape("a \\\n\0\x7f\xff", 7);

    (void)state;
    assert_string_equal(escaped, "a \\x5c\\x0a\\x00\\x7f\\xff");
}

static void a_copy_is_always_terminated(void **state)
{
    char text[4];

    (void)state;
    assert_true(text_copy(text, sizeof(text), "abc"));
    assert_false(text_copy(text, sizeof(text), "wxyz"));
    assert_string_equal(text, "wxy");
}

static void an_error_can_quote_itself(void **state)
{
    struct error error = {"inner"};

    (void)state;
    assert_int_equal(fail_errno(&error, -ENOENT, "outer: %s", error.text), -ENOENT);
    assert_string_equal(error.text, "outer: inner: No such file or directory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_digits_alone_and_bounded),
        cmocka_unit_test(durations_add_their_parts),
        cmocka_unit_test(escaped_text_is_printable_and_unambiguous),
        cmocka_unit_test(a_copy_is_always_terminated),
        cmocka_unit_test(an_error_can_quote_itself),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
