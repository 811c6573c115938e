#include <fcntl.h>

#include "assess/assess.h"
#include "base/file.h"
#include "tests/unit/unit.h"

/* A test may not change these on its machine, so here both ways are shown on the kernel's texts. */

static void security_labels(void **state)
{
    static const struct {
        const char *label, *enforce;
        enum result result;
    } cases[] = {
        {"docker-default (enforce)", NULL, RESULT_PASS},
        {"docker-default (complain)", NULL, RESULT_FAIL},
        {"unconfined", NULL, RESULT_FAIL},
        {"system_u:system_r:container_t:s0:c1,c2", "1", RESULT_PASS},
        {"system_u:system_r:container_t:s0:c1,c2", "0", RESULT_FAIL},
        {"system_u:system_r:container_runtime_t:s0", "1", RESULT_FAIL},
        {"system_u:system_r:spc_t:s0", "1", RESULT_FAIL},
        {"system_u:system_r:custom_t:s0", "1", RESULT_NOT_CHECKED},
        {"kernel", NULL, RESULT_FAIL},
        {NULL, NULL, RESULT_FAIL},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_int_equal(judge_security_label(cases[i].label, cases[i].enforce).result,
                         cases[i].result);
}

static void ptrace_scopes(void **state)
{
    (void)state;
    assert_int_equal(judge_ptrace_scope(NULL).result, RESULT_FAIL);
    assert_int_equal(judge_ptrace_scope("0").result, RESULT_FAIL);
    assert_int_equal(judge_ptrace_scope("1").result, RESULT_PASS);
    assert_int_equal(judge_ptrace_scope("3").result, RESULT_PASS);
}

static void limits_pass_on_the_kernels_word_alone(void **state)
{
    static const struct {
        struct finding (*check)(const struct subject *subject);
        const char *file, *limited, *unlimited, *setting;
    } cases[] = {
        {check_memory_limit, "memory.max", "67108864\n", "max\n", "Memory"},
        {check_swap_limit, "memory.swap.max", "0\n", "max\n", "MemorySwap"},
        {check_cpu_limit, "cpu.max", "50000 100000\n", "max 100000\n", "NanoCpus"},
        {check_pid_limit, "pids.max", "64\n", "max\n", "PidsLimit"},
    };
    AUTO_FREE char *directory = xasprintf("%s/cgroup-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    AUTO_FD int cgroup = open(must(mkdtemp(directory)), O_RDONLY | O_CLOEXEC);
    AUTO_JSON json_object *host_config = json_new();
    struct subject subject = {.container = {.cgroup = cgroup, .host_config = host_config}};

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", directory, cases[i].file);

        assert_int_equal(cases[i].check(&subject).result, RESULT_FAIL);
        json_set_int(host_config, cases[i].setting, 1);
        assert_int_equal(cases[i].check(&subject).result, RESULT_NOT_CHECKED);
        file_replace(path, cases[i].unlimited, strlen(cases[i].unlimited), 0600);
        assert_int_equal(cases[i].check(&subject).result, RESULT_FAIL);
        file_replace(path, cases[i].limited, strlen(cases[i].limited), 0600);
        assert_int_equal(cases[i].check(&subject).result, RESULT_PASS);
        unlink(path);
    }
    rmdir(directory);
}

static void a_long_list_of_examples_is_cut_but_counted(void **state)
{
    struct examples examples = {0};

    (void)state;
    for (int i = 0; i < 1000; i++)
        examples_add(&examples, "/usr/bin/su");
    assert_int_equal(examples.count, 1000);
    assert_true(text_ends_with(examples.text, "/usr/bin/su, ..."));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(security_labels),
        cmocka_unit_test(ptrace_scopes),
        cmocka_unit_test(limits_pass_on_the_kernels_word_alone),
        cmocka_unit_test(a_long_list_of_examples_is_cut_but_counted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
