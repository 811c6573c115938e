#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "recorder/lockdown.h"

#include "tests/unit/unit.h"

static char top[] = "/tmp/postern-log-XXXXXX";

/* The errno of a harmless call in a recorder whose log is `top`, or 0. */
static int outcome(long number, long first, long second, long third)
{
    int status = 0;
    pid_t child = fork();

    if (child == 0) {
        if (lockdown(open(top, O_PATH), &(struct error){""}))
            syscall(SYS_exit_group, 255);
        syscall(SYS_exit_group, syscall(number, first, second, third, 0L, 0L) < 0 ? errno : 0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void it_makes_no_socket_link_or_process(void **state UNUSED)
{
    const long refused[] = {SYS_socket, SYS_connect, SYS_sendmsg,   SYS_shutdown, SYS_execve,
                            SYS_linkat, SYS_mknodat, SYS_symlinkat, SYS_mkdirat,  SYS_bpf};

    for (size_t i = 0; i < COUNT(refused); i++)
        assert_int_equal(outcome(refused[i], -1, 0, 0), EPERM);
    assert_int_equal(outcome(SYS_socket, AF_UNIX, SOCK_STREAM, 0), EPERM);
    assert_int_equal(outcome(SYS_socket, AF_INET, SOCK_DGRAM, 0), EPERM);
    assert_int_equal(outcome(SYS_kill, getpid(), 0, 0), EPERM);
}

static void it_opens_only_the_log(void **state UNUSED)
{
    bool has_landlock =
        syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) > 0;

    assert_int_equal(outcome(SYS_openat, AT_FDCWD, (long)"events/a", O_RDWR | O_CREAT), 0);
    assert_int_equal(outcome(SYS_unlinkat, AT_FDCWD, (long)"events/a", 0), 0);
    assert_int_equal(outcome(SYS_openat, AT_FDCWD, (long)top, O_RDONLY), has_landlock ? EACCES : 0);
}

static int make_log(void **state UNUSED)
{
    return !mkdtemp(top) || chdir(top) || mkdir("events", 0700);
}

static int remove_log(void **state UNUSED)
{
    return rmdir("events") || rmdir(top);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_makes_no_socket_link_or_process),
                                       cmocka_unit_test(it_opens_only_the_log)};

    return cmocka_run_group_tests(tests, make_log, remove_log);
}
