#include "base/privileges.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/util.h"

static int become(uid_t uid, gid_t gid, const gid_t *groups, size_t group_count, uint32_t kept)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{kept, kept, kept}};

    /* With an empty bounding set, running a program gives uid 0 nothing back. */
    for (int capability = 0, held; (held = prctl(PR_CAPBSET_READ, capability)) >= 0; capability++)
        if (held && !(1ULL << capability & kept) && prctl(PR_CAPBSET_DROP, capability) < 0)
            return -errno;
    if (setgroups(group_count, groups) < 0 || setresgid(gid, gid, gid) < 0 ||
        setresuid(uid, uid, uid) < 0 || syscall(SYS_capset, &header, sets) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -errno;
    return 0;
}

int privileges_drop(uid_t uid, gid_t gid, const gid_t *groups, size_t group_count)
{
    return become(uid, gid, groups, group_count, 0);
}

int privileges_keep(uid_t uid, gid_t gid, uint32_t kept)
{
    /* Without this bit, both the change of user and each access() would clear them. */
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0 || become(uid, gid, NULL, 0, kept))
        return -errno;
    for (unsigned capability = 0; capability < 32; capability++)
        if ((kept >> capability & 1) &&
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0) < 0)
            return -errno;
    return 0;
}
