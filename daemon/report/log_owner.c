#include "daemon/report/log_owner.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include "base/file.h"
#include "protocol/logfile.h"

/* A link of either kind may have been planted, to be given the file that it leads to. */
static int give(const char *path, int flags, mode_t mode, uid_t user, gid_t group)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | flags);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    if (flags != O_DIRECTORY && (!S_ISREG(status.st_mode) || status.st_nlink != 1))
        return -EMEDIUMTYPE;
    if ((status.st_mode & ACCESSPERMS) == mode && status.st_uid == user && status.st_gid == group)
        return 0;
    /* The unit leaves out CAP_FOWNER, so root must own what it changes the mode of. */
    if (fchown(fd, 0, 0) < 0 || fchmod(fd, mode | (status.st_mode & LOGFILE_LOSS_MARK)) < 0 ||
        fchown(fd, user, group) < 0)
        return -errno;
    return 0;
}

void log_give_to(struct account recorder, gid_t readers)
{
    static const char *const inner[] = {LOGFILE_DIRECTORIES};
    AUTO(globfree) glob_t found = {0};
    int err = 0;

    for (size_t i = 0; i < COUNT(inner); i++) {
        AUTO_FREE char *path = xasprintf(PATH_LOG "/%s", inner[i]);

        err = file_make_dirs(path, 0700) ?: give(path, O_DIRECTORY, readers ? 0750 : 0700, recorder.uid, readers) ?: err;
    }
    AUTO_FD int made =
        open(PATH_LOG "/" LOGFILE_TRIMMED, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, LOGFILE_MODE);

    if (made >= 0) /* nothing has been trimmed yet */
        futimens(made, (struct timespec[2]){0});
    (void)give(PATH_LOG "/" LOGFILE_TRIMMED, O_NOFOLLOW, LOGFILE_MODE, recorder.uid, recorder.gid);
    glob(PATH_LOG "/" LOGFILE_ALL, GLOB_BRACE | GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        (void)give(found.gl_pathv[i], O_NOFOLLOW, LOGFILE_MODE, recorder.uid, recorder.gid);
    /* Only now that its directories keep others out may the recorder and the readers pass. */
    if (err || (err = file_share(PATH_LOG, 0, 0711)))
        say("cannot give " PATH_LOG " to the recorder: %s", strerror(-err));
}
