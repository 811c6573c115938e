#include "confine/trust_mounts.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/capability.h>
#include <linux/openat2.h>
#include <poll.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/launch.h"
#include "base/message.h"
#include "protocol/info.h"
#include "protocol/truststore_link.h"

#define ANSWER_MS 30000
#define FINISH_NS (10 * NS_PER_S)
#define JAVAS                                                                                      \
    "{usr/lib/jvm,usr/java,usr/local,opt,opt/java,opt/conda/lib%s%.*s}/*/{,jre/}lib/security"
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-./@_"

static const struct {
    const char *path;
    enum truststore_type type;
    bool is_installed_later; /* by apt or apk */
} stores[] = {
    {"etc/ssl/certs", TRUSTSTORE_OF_HASHES, true},
    {"usr/local/share/ca-certificates", TRUSTSTORE_OF_ANCHORS, true},
    {"etc/pki/ca-trust/extracted", TRUSTSTORE_OF_BUNDLES, false},
    {"etc/pki/ca-trust/source/anchors", TRUSTSTORE_OF_ANCHORS, false},
};

struct covering {
    const struct trust_plan *plan;
    int root, link, record;
    size_t count;
};

void trust_plan_free(struct trust_plan *plan)
{
    texts_free(&plan->writable);
    texts_free(&plan->read_only);
}

/* An image's link could lead to a directory that holds a policy, or to the host's own. */
static int find(int root, const char *path, uint64_t resolve)
{
    return file_resolver(root, path, O_PATH, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS | resolve);
}

static bool has(int root, const char *path)
{
    AUTO_FD int found = file_resolver(root, path, O_PATH, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);

    return found >= 0;
}

static struct statx status_of(int fd)
{
    struct statx status = {0};

    (void)statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_MNT_ID, &status);
    return status;
}

static bool is_on_one_of(int root, const struct texts *mounts, uint64_t mount_id)
{
    ARRAY_EACH (path, mounts) {
        AUTO_FD int mount =
            file_resolver(root, *path, O_PATH, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);

        if (status_of(mount).stx_mnt_id == mount_id)
            return true;
    }
    return false;
}

static int set_writable(int mount, unsigned flags, bool is_writable)
{
    struct mount_attr change = {.attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV};

    *(is_writable ? &change.attr_clr : &change.attr_set) |= MOUNT_ATTR_RDONLY;
    return mount_setattr(mount, "", AT_EMPTY_PATH | flags, &change, sizeof(change));
}

static int make_tmpfs(const struct statx *like, const char *label)
{
    const char *const keys[] = {"size", "nr_inodes", "uid", "gid", "mode"};
    const unsigned values[] = {TRUSTSTORE_MIB << 20, TRUSTSTORE_FILES, like->stx_uid, like->stx_gid,
                               like->stx_mode & 07777U};
    AUTO_FD int maker = fsopen("tmpfs", FSOPEN_CLOEXEC);

    for (size_t i = 0; i < COUNT(keys); i++) {
        AUTO_FREE char *value = xasprintf(i == COUNT(keys) - 1 ? "%o" : "%u", values[i]);

        if (fsconfig(maker, FSCONFIG_SET_STRING, keys[i], value, 0) < 0)
            return -1;
    }
    if (label && *label)
        fsconfig(maker, FSCONFIG_SET_STRING, "context", label, 0);
    return fsconfig(maker, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0
               ? -1
               : fsmount(maker, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
}

/* postern-truststore gets mounts that are attached nowhere, so `..` leads it out of neither. */
static int cover(struct covering *covering, const char *path, enum truststore_type type)
{
    const struct trust_plan *plan = covering->plan;
    AUTO_FD int place = find(covering->root, path, plan->stays_on_root ? RESOLVE_NO_XDEV : 0);
    struct statx status = status_of(place);
    unsigned cloning = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH;
    struct statvfs file_system;

    if (!S_ISDIR(status.stx_mode) || covering->count++ >= TRUSTSTORES_MAX)
        return 0;
    /* A runtime makes its mounts read-only later than this. */
    struct truststore_message message = {
        type, is_on_one_of(covering->root, &plan->writable, status.stx_mnt_id) &&
                  !is_on_one_of(covering->root, &plan->read_only, status.stx_mnt_id) &&
                  fstatvfs(place, &file_system) == 0 && !(file_system.f_flag & ST_RDONLY)};
    AUTO_FD int real = open_tree(place, "", cloning | AT_RECURSIVE);
    AUTO_FD int shown = real < 0 ? -1 : make_tmpfs(&status, plan->label);

    if (shown < 0 || set_writable(real, AT_RECURSIVE, false) < 0 ||
        set_writable(real, 0, message.is_writable) < 0 ||
        move_mount(shown, "", place, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return -errno;
    AUTO_FD int copy = open_tree(shown, "", cloning);

    if (copy < 0 || set_writable(shown, 0, message.is_writable) < 0)
        return -errno;
    return message_send(covering->link, &message, sizeof(message), (int[]){real, copy}, 2) < 0
               ? -errno
               : 0;
}

/* Where it cannot, the image has no store now, and its clients get none later. */
static void make_place(const struct covering *covering, const char *path)
{
    AUTO_FREE char *parts = xstrdup(path);
    struct statx owner = status_of(covering->root);
    AUTO_FD int above = dup(covering->root);

    for (char *rest = parts; rest;) {
        const char *name = strsep(&rest, "/");

        if (mkdirat(above, name, 0755) == 0 &&
            fchownat(above, name, owner.stx_uid, owner.stx_gid, AT_SYMLINK_NOFOLLOW) == 0)
            dprintf(covering->record, "%.*s\n", (int)(name + strlen(name) - parts), path);
        int below = find(above, name, RESOLVE_NO_XDEV);

        close_at(&above);
        above = below;
    }
}

/* JAVA_HOME is often a link to one of its neighbours. */
static int cover_javas(struct covering *covering)
{
    const char *home = covering->plan->java_home ?: "";
    const char *last =
        *home == '/' && !home[strspn(home, PLAIN)] ? memrchr(home, '/', strlen(home) - 1) : NULL;
    AUTO_FREE char *pattern =
        xasprintf(JAVAS, last ? ",." : "", last ? (int)(last - home) : 0, home);
    AUTO(globfree) glob_t found = {0};
    int err = 0;

    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = found.gl_pathc; !err && i-- > 0;) {
        AUTO_FREE char *path = xasprintf("%s/cacerts", found.gl_pathv[i]);
        AUTO_FD int file = find(covering->root, path, 0); /* one that is covered is empty by now */

        err = S_ISREG(status_of(file).stx_mode)
                  ? cover(covering, found.gl_pathv[i], TRUSTSTORE_OF_BUNDLES)
                  : 0;
    }
    return err;
}

/* In a process of its own, since it enters the sandbox's mount namespace. */
static int cover_all(struct covering *covering, int sandbox)
{
    const struct trust_plan *plan = covering->plan;
    AUTO_FREE char *root = xasprintf("/proc/%d/root/%s", plan->pid, plan->root);
    int err = 0;

    umask(0);
    if ((covering->root = open(root, O_PATH | O_DIRECTORY)) < 0 ||
        setns(sandbox, CLONE_NEWNS) < 0 || fchdir(covering->root) < 0)
        return -errno;
    bool may_install =
        plan->makes_places && (has(covering->root, "etc/apt") || has(covering->root, "etc/apk"));

    for (size_t i = 0; !err && i < COUNT(stores); i++) {
        if (may_install && stores[i].is_installed_later)
            make_place(covering, stores[i].path);
        err = cover(covering, stores[i].path, stores[i].type);
    }
    return err ?: cover_javas(covering);
}

/* A runtime waits for the end of the pipes that it gave its hook. */
static int leave_caller(void *context UNUSED)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    return setsid() < 0 || chdir("/") < 0 ? -errno : 0;
}

static int launch(pid_t sandbox, int *link)
{
    /* The kernel counts a user's watches on directories, so each has an id of its own. */
    uid_t id = IDS_OF_TRUSTSTORES + (uid_t)sandbox;
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    pid_t pid = launch_program(
        &(struct launch){.argv = (char *[]){TRUSTSTORE_PROGRAM, NULL},
                         .link = pair[1],
                         .account = {id, id},
                         .capabilities = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE |
                                         1U << CAP_FOWNER | 1U << CAP_LEASE | 1U << CAP_SYS_CHROOT,
                         .move = leave_caller});

    close(pair[1]);
    *link = pair[0];
    return pid < 0 ? pid : 0;
}

static int await_answer(int link, struct error *error)
{
    char text[sizeof(error->text)] = "it has ended, or takes too long";

    if (poll(&(struct pollfd){.fd = link, .events = POLLIN}, 1, ANSWER_MS) > 0)
        (void)!read(link, text, sizeof(text) - 1);
    AUTO_FREE char *shown = text_show(text, strlen(text));

    return text[0] ? fail(error, -EIO, TRUSTSTORE_PROGRAM ": %s", shown) : 0;
}

int trust_mounts_make(const struct trust_plan *plan, const struct spec *spec, struct error *error)
{
    AUTO_FREE char *directory = info_path(spec);
    AUTO_FREE char *ca_path = xasprintf("%s/" INFO_CA, directory ?: "");
    AUTO_FD int ca = open(ca_path, O_RDONLY | O_CLOEXEC);
    AUTO_FD int sandbox = (int)syscall(SYS_pidfd_open, plan->pid, 0);
    AUTO_FD int record =
        (unlink(plan->record), open(plan->record, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    AUTO_FD int lock = open(plan->record, O_RDONLY | O_CLOEXEC);
    AUTO_FD int link = -1;
    int status = 0;

    if (ca < 0) /* the policy has changed meanwhile, and wants no broker */
        return 0;
    int err = sandbox < 0 || flock(lock, LOCK_EX) < 0 ? -errno : launch(plan->pid, &link);
    pid_t child = err ? -1 : fork();

    if (child == 0)
        _exit(-cover_all(&(struct covering){plan, -1, link, record, 0}, sandbox));
    if (!err)
        err = child < 0 || waitpid(child, &status, 0) < 0 ? -errno
              : WIFEXITED(status)                         ? -WEXITSTATUS(status)
                                                          : -EINTR;
    if (!err && message_send(link, &(struct truststore_message){.type = TRUSTSTORE_BEGIN},
                             sizeof(struct truststore_message), (int[]){ca, sandbox, lock}, 3) < 0)
        err = -errno;
    return err ? fail_errno(error, err, "cannot put the broker's authority in the store of roots")
               : await_answer(link, error);
}

void trust_mounts_finish(const char *root, const char *record)
{
    AUTO_FD int lock = open(record, O_RDONLY | O_CLOEXEC);
    AUTO_FD int top = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FREE char *made = NULL;

    for (uint64_t end = boot_ns() + FINISH_NS;
         lock >= 0 && flock(lock, LOCK_SH | LOCK_NB) < 0 && boot_ns() < end;)
        usleep(1000);
    unlink(record);
    /* Once the package is there, its directories are its own, however empty. */
    if (file_read_fd(lock, PATH_MAX, &made, NULL) || has(top, "usr/sbin/update-ca-certificates"))
        return;
    for (char *end; (end = strrchr(made, '\n'));) {
        *end = '\0';
        char *path = strrchr(made, '\n') ? strrchr(made, '\n') + 1 : made, *name = basename(path);
        AUTO_FREE char *parent = xasprintf("./%.*s", (int)(name - path), path);
        AUTO_FD int above = find(top, parent, RESOLVE_NO_XDEV);

        unlinkat(above, name, AT_REMOVEDIR);
    }
}
