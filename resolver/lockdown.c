#include "resolver/lockdown.h"

#include <linux/bpf.h>
#include <seccomp.h>

#include "base/syscalls.h"

int lockdown_enter(struct error *error)
{
    static const int calls[] = {SCMP_SYS(dup), SCMP_SYS(pread64), SCMP_SYS(recvmmsg),
                                SCMP_SYS(sendmmsg), SCMP_SYS(timerfd_settime)};
    static const int commands[] = {BPF_MAP_UPDATE_ELEM, BPF_MAP_DELETE_ELEM, BPF_MAP_LOOKUP_BATCH};

    return syscalls_restrict(
        &(struct syscalls){calls, COUNT(calls), commands, COUNT(commands), .is_offline = false},
        error);
}
