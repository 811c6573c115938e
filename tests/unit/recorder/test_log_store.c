#include "base/file.h"
#include "recorder/log_store.h"

#include "tests/unit/unit.h"

#define FIRST "{\"time\":1}\n"
#define SECOND "{\"time\":2}\n"

static void a_line_that_a_killed_recorder_began_is_there_once_and_whole(void **state UNUSED)
{
    static const char *const cases[][2] = {{"", SECOND},
                                           {FIRST, FIRST SECOND},
                                           {FIRST SECOND, FIRST SECOND},
                                           {FIRST "{\"ti", FIRST "{\"ti\n" SECOND}};
    AUTO_JSON json_object *record = json_parse(SECOND, strlen(SECOND));
    char top[] = "/tmp/postern-log-XXXXXX";

    assert_true(mkdtemp(top) && chdir(top) == 0);
    log_store_open(1U << 20, true);
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *text = NULL;

        assert_int_equal(file_replace("a", cases[i][0], strlen(cases[i][0]), 0600), 0);
        assert_true(log_store_append("a", record));
        assert_int_equal(file_read("a", 100, &text, NULL), 0);
        assert_string_equal(text, cases[i][1]);
    }
    assert_true(unlink("a") == 0 && rmdir(top) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_line_that_a_killed_recorder_began_is_there_once_and_whole)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
