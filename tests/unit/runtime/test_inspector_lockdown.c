#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "inspector/lockdown.h"
#include "tests/unit/unit.h"

/* Outside the filter, each of these harmless calls succeeds, or fails with another error. */
static void it_reads_and_does_nothing_else(void **state UNUSED)
{
    int pair[2], status = 0;
    const long calls[][5] = {
        {SYS_openat, AT_FDCWD, (long)"", O_RDONLY},
        {SYS_socketpair, AF_UNIX, SOCK_SEQPACKET, 0, (long)pair},
        /* The rest are refused. */
        {SYS_openat, AT_FDCWD, (long)"", O_WRONLY},
        {SYS_openat, AT_FDCWD, (long)"", O_RDWR},
        {SYS_openat, AT_FDCWD, (long)"", O_RDONLY | O_CREAT},
        {SYS_openat, AT_FDCWD, (long)"", O_RDONLY | O_TRUNC},
        {SYS_openat2, AT_FDCWD, (long)""},
        {SYS_open_by_handle_at, -1},
        {SYS_unlinkat, AT_FDCWD, (long)""},
        {SYS_setxattr, (long)"", (long)""},
        {SYS_socketpair, AF_UNIX, SOCK_DGRAM, 0, (long)pair},
        {SYS_socket, AF_UNIX, SOCK_STREAM},
        {SYS_socket, AF_INET, SOCK_DGRAM},
        {SYS_connect, -1},
        {SYS_execve, (long)""},
        {SYS_kill, getpid(), 0},
    };

    for (size_t i = 0; i < COUNT(calls); i++) {
        const long *call = calls[i];
        pid_t child = fork();

        if (child == 0 && inspector_lock_down(&(struct error){""}))
            syscall(SYS_exit_group, 2);
        if (child == 0)
            syscall(SYS_exit_group,
                    syscall(call[0], call[1], call[2], call[3], call[4], 0L) < 0 && errno == EPERM);
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, W_EXITCODE(i >= 2, 0));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_reads_and_does_nothing_else)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
