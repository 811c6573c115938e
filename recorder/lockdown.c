#include "recorder/lockdown.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <seccomp.h>
#include <sys/syscall.h>

#include "base/syscalls.h"
#include "protocol/logfile.h"

#define EVERY_ACCESS                                                                               \
    (2 * LANDLOCK_ACCESS_FS_MAKE_SYM - 1) /* that Landlock's first version knows                   \
                                           */
#define LOG_ACCESS                                                                                 \
    (LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE |  \
     LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_REMOVE_FILE)

/* It can make no socket, link, device or directory. Each architecture has some of these names. */
/* clang-format off */
static const int calls[] = {
    SCMP_SYS(openat), SCMP_SYS(getdents64), SCMP_SYS(pread64), SCMP_SYS(pwrite64), SCMP_SYS(ftruncate),
    SCMP_SYS(fstat), SCMP_SYS(newfstatat), SCMP_SYS(statx),
    SCMP_SYS(chmod), SCMP_SYS(fchmod), SCMP_SYS(fchmodat), SCMP_SYS(unlink), SCMP_SYS(unlinkat),
    SCMP_SYS(utimensat), SCMP_SYS(rename), SCMP_SYS(renameat), SCMP_SYS(renameat2),
    SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(getpid),
};
/* clang-format on */

/* A kernel without Landlock leaves it the files that any user may open. */
static void keep_to_the_log(void)
{
    static const char *const directories[] = {LOGFILE_DIRECTORIES};
    struct landlock_ruleset_attr handled = {.handled_access_fs = EVERY_ACCESS};
    AUTO_FD int rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);

    for (size_t i = 0; i < COUNT(directories); i++) {
        AUTO_FD int directory = open(directories[i], O_PATH | O_CLOEXEC);

        syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH,
                &(struct landlock_path_beneath_attr){LOG_ACCESS, directory}, 0);
    }
    syscall(SYS_landlock_restrict_self, rules, 0);
}

int lockdown(int log, struct error *error)
{
    /* Without the log, each write fails for want of its directory, and is reported as such. */
    if (fchdir(log) < 0 && chdir("/") < 0)
        return fail_errno(error, -errno, "the recorder has no working directory");
    keep_to_the_log();
    return syscalls_restrict(&(struct syscalls){calls, COUNT(calls), .is_offline = true}, error);
}
