#include "inspector/lockdown.h"

#include <seccomp.h>

#include "base/syscalls.h"

/* clang-format off */
/* Not open_by_handle_at(), which its capability would let out of every root directory. */
static const int calls[] = {
    SCMP_SYS(newfstatat), SCMP_SYS(fstat), SCMP_SYS(statx), SCMP_SYS(getdents64),
    SCMP_SYS(readlink), SCMP_SYS(readlinkat), SCMP_SYS(access), SCMP_SYS(faccessat),
    SCMP_SYS(faccessat2), SCMP_SYS(chdir), SCMP_SYS(getcwd), SCMP_SYS(fcntl),
    SCMP_SYS(memfd_create), SCMP_SYS(sendmsg),
};
/* clang-format on */

int inspector_lock_down(struct error *error)
{
    return syscalls_restrict_reader(&(struct syscalls){calls, COUNT(calls), .is_offline = true},
                                    error);
}
