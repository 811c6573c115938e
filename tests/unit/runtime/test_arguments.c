#include "runtime/arguments.h"
#include "tests/unit/unit.h"

static struct arguments parsed;
static struct error error;

static int parse(const char *line)
{
    static char words[256];
    char *argv[32] = {"postern-runc"}, *rest = words;
    int argc = 1;

    text_copy(words, sizeof(words), line);
    while (rest && *rest)
        argv[argc++] = strsep(&rest, " ");
    return arguments_parse(argc, argv, &parsed, &error);
}

static void every_spelling_of_create_finds_the_bundle(void **state)
{
    static const char *const lines[] = {
        "--root /r --log /l --log-format json create --bundle /b --pid-file /p id",
        "--systemd-cgroup -root=/r run -b /b -d id",
        "--root state create id --bundle=/b",
        "create --bundle /other --console-socket --bundle -bundle /b id",
    };

    (void)state;
    for (size_t i = 0; i < COUNT(lines); i++) {
        assert_int_equal(parse(lines[i]), 0);
        assert_int_equal(parsed.action, RUNTIME_CREATE);
        assert_string_equal(parsed.bundle, "/b");
        assert_string_equal(parsed.id, "id");
    }
}

static void the_options_of_exec_end_at_the_id(void **state)
{
    (void)state;
    assert_int_equal(parse("exec -p /p -c CAP_KILL --cap=CAP_BPF -e A=b id sh -c x -p /q"), 0);
    assert_int_equal(parsed.action, RUNTIME_EXEC);
    assert_string_equal(parsed.process, "/p");
    assert_int_equal(parsed.capabilities.count, 2);
    assert_string_equal(parsed.capabilities.at[0], "CAP_KILL");
    assert_string_equal(parsed.capabilities.at[1], "CAP_BPF");
    texts_free(&parsed.capabilities);
}

static void commands_that_start_nothing_pass(void **state)
{
    static const char *const lines[] = {
        "", "--version", "-v", "features", "kill --all create 9", "create -h",
    };

    (void)state;
    for (size_t i = 0; i < COUNT(lines); i++) {
        assert_int_equal(parse(lines[i]), 0);
        assert_int_equal(parsed.action, RUNTIME_PASS);
    }
    assert_int_equal(parse("delete --new id"), 0);
    assert_int_equal(parsed.action, RUNTIME_DELETE);
    assert_int_equal(parse("--root /r start id"), 0);
    assert_int_equal(parsed.action, RUNTIME_START);
    assert_string_equal(parsed.id, "id");
}

static void what_is_not_understood_is_refused_to_the_log(void **state)
{
    static const char *const lines[] = {
        "--new state create id",
        "create --config /other id",
        "create",
        "create id --bundle",
        "restore id",
        "init",
    };

    (void)state;
    for (size_t i = 0; i < COUNT(lines); i++) {
        AUTO_FREE char *line = xasprintf("--log /l %s", lines[i]);

        assert_true(parse(line) < 0);
        assert_string_equal(parsed.log, "/l");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_create_finds_the_bundle),
        cmocka_unit_test(the_options_of_exec_end_at_the_id),
        cmocka_unit_test(commands_that_start_nothing_pass),
        cmocka_unit_test(what_is_not_understood_is_refused_to_the_log),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
