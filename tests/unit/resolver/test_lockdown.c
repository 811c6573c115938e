#include <fcntl.h>
#include <linux/bpf.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "resolver/lockdown.h"

#include "packets.h"

struct call {
    long number, arguments[4];
    bool is_allowed;
};

/* Each call is harmless, and outside the filter either succeeds or fails with another error. */
static bool is_refused(const struct call *call)
{
    struct error error;
    int status = 0;
    pid_t child = fork();

    if (child == 0) {
        if (lockdown_enter(&error))
            syscall(SYS_exit_group, 2);
        long result = syscall(call->number, call->arguments[0], call->arguments[1],
                              call->arguments[2], call->arguments[3], -1L, 0L);

        syscall(SYS_exit_group, result < 0 && errno == EPERM);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) < 2);
    return WEXITSTATUS(status);
}

static void only_what_the_resolver_needs_is_allowed(void **state)
{
    const struct call calls[] = {
        {SYS_socket, {AF_INET, SOCK_DGRAM | SOCK_NONBLOCK}, true},
        {SYS_socket, {AF_INET, SOCK_STREAM, IPPROTO_SCTP}, false},
        {SYS_socket, {AF_UNIX, SOCK_STREAM}, false},
        {SYS_socket, {AF_NETLINK, SOCK_DGRAM}, false},
        {SYS_bpf, {BPF_MAP_UPDATE_ELEM}, true},
        {SYS_bpf, {BPF_MAP_GET_FD_BY_ID}, false},
        {SYS_bpf, {BPF_OBJ_GET}, false},
        {SYS_bpf, {BPF_PROG_LOAD}, false},
        {SYS_bpf, {BPF_PROG_DETACH}, false},
        {SYS_mmap, {0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS}, true},
        {SYS_mmap, {0, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS}, false},
        {SYS_mprotect, {0, 0, PROT_EXEC}, false},
        {SYS_openat, {AT_FDCWD, (long)""}, false},
        {SYS_execve, {(long)""}, false},
        {SYS_kill, {getpid(), 0}, false},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(calls); i++)
        assert_int_equal(is_refused(&calls[i]), !calls[i].is_allowed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_what_the_resolver_needs_is_allowed)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
