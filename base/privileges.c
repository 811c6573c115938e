#include "base/privileges.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/util.h"

int privileges_drop(uid_t uid, gid_t gid, const gid_t *groups, size_t group_count)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    /* With an empty bounding set, running a program gives uid 0 nothing back. */
    for (int capability = 0, held; (held = prctl(PR_CAPBSET_READ, capability)) >= 0; capability++)
        if (held && prctl(PR_CAPBSET_DROP, capability) < 0)
            return -errno;
    if (setgroups(group_count, groups) < 0 || setresgid(gid, gid, gid) < 0 ||
        setresuid(uid, uid, uid) < 0 || syscall(SYS_capset, &header, none) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -errno;
    return 0;
}
