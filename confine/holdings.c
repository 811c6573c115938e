#include "confine/holdings.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "base/cgroup.h"
#include "base/devices.h"
#include "base/file.h"
#include "confine/capabilities.h"
#include "protocol/secrets.h"

#define TEXTS_MAX (16U << 20)

struct survey {
    struct holdings found;
    struct tap_majors majors;
    ino_t netns, its_users, our_users;
};

/* A process that has ended holds nothing. */
static void note_error(struct survey *survey, int err)
{
    survey->found.is_unread |= err && err != -ENOENT && err != -ESRCH;
}

static void look_at_descriptor(struct survey *survey, const char *link)
{
    char protocol[32] = "";
    struct statx status;

    /* Without a word to the file's server, which may be the sandbox itself. */
    if (statx(AT_FDCWD, link, AT_STATX_DONT_SYNC, STATX_TYPE, &status) < 0)
        return;
    if (S_ISCHR(status.stx_mode))
        survey->found.has_tap |=
            is_tap_device(&survey->majors, status.stx_rdev_major, status.stx_rdev_minor);
    if (S_ISSOCK(status.stx_mode) &&
        getxattr(link, "system.sockprotoname", protocol, sizeof(protocol) - 1) > 0)
        survey->found.has_packet_socket |=
            strcmp(protocol, "PACKET") == 0 || strcmp(protocol, "XDP") == 0;
}

static void look_at_descriptors(struct survey *survey, const char *proc)
{
    AUTO_FREE char *path = xasprintf("%s/fd", proc);
    DIR *descriptors = opendir(path);

    if (!descriptors) {
        note_error(survey, -errno);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        AUTO_FREE char *link = xasprintf("%s/%s", path, entry->d_name);

        look_at_descriptor(survey, link);
    }
    closedir(descriptors);
}

static void look_at_texts(struct survey *survey, int proc, const char *file)
{
    AUTO_FREE char *texts = NULL;
    size_t len = 0;

    note_error(survey, file_read_at(proc, file, TEXTS_MAX, &texts, &len));
    for (size_t at = 0; texts && at < len; at += strlen(texts + at) + 1)
        survey->found.has_handle |= handle_find(texts + at) != NULL;
}

/* By the host's own file, since a process could give itself any name, to stay unconfined. */
static bool is_gvisor(int proc)
{
    char path[PATH_MAX] = "";
    struct stat running, installed;

    return readlinkat(proc, "exe", path, sizeof(path) - 1) > 0 &&
           text_starts_with(basename(path), "runsc") && fstatat(proc, "exe", &running, 0) == 0 &&
           stat(path, &installed) == 0 && running.st_dev == installed.st_dev &&
           running.st_ino == installed.st_ino;
}

static ino_t inode_at(int directory, const char *path)
{
    struct stat status;

    return fstatat(directory, path, &status, AT_EMPTY_PATH) < 0 ? 0 : status.st_ino;
}

static uint64_t capabilities_in(const char *status)
{
    uint64_t permitted = ~0ULL, bounding = ~0ULL, is_sealed = 0, real = 0, effective = 0;

    (void)process_status_number(status, "CapPrm", 0, 16, &permitted);
    (void)process_status_number(status, "CapBnd", 0, 16, &bounding);
    (void)process_status_number(status, "NoNewPrivs", 0, 10, &is_sealed);
    (void)process_status_number(status, "Uid", 0, 10, &real);
    (void)process_status_number(status, "Uid", 1, 10, &effective);
    return permitted | (!is_sealed && (real == 0 || effective == 0) ? bounding : 0);
}

/* Capabilities in a user namespace that was made inside reach only what was made there. */
static int look_at_thread(pid_t id, void *arg)
{
    struct survey *survey = arg;
    AUTO_FREE char *path = xasprintf("/proc/%d", id);
    AUTO_FREE char *status = NULL;
    AUTO_FD int proc = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    note_error(survey,
               proc < 0 ? -errno : file_read_at(proc, "status", PROCESS_STATUS_MAX, &status, NULL));
    ino_t users = inode_at(proc, "ns/user"), netns = inode_at(proc, "ns/net");

    if (!status || (users != survey->our_users && users != survey->its_users))
        return 0;
    uint64_t held = capabilities_in(status);

    survey->found.capabilities |= held;
    survey->found.has_other_netns |= (held & CAPABILITY(NET_RAW)) && netns &&
                                     netns != survey->netns && users == survey->our_users;
    return 0;
}

static int look_at_process(pid_t pid, void *arg)
{
    struct survey *survey = arg;
    AUTO_FREE char *path = xasprintf("/proc/%d", pid);
    AUTO_FD int proc = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (proc < 0) {
        note_error(survey, -errno);
        return 0;
    }
    survey->found.processes++;
    survey->found.has_own_stack |= is_gvisor(proc);
    look_at_descriptors(survey, path);
    look_at_texts(survey, proc, "cmdline");
    look_at_texts(survey, proc, "environ");
    return 0;
}

struct holdings holdings_of_cgroup(int cgroup, int netns)
{
    AUTO_FD int owner = ioctl(netns, NS_GET_USERNS);
    struct survey survey = {.netns = inode_at(netns, ""),
                            .its_users = inode_at(owner, ""),
                            .our_users = inode_at(AT_FDCWD, "/proc/self/ns/user")};

    note_error(&survey, devices_tap_majors(&survey.majors));
    note_error(&survey, cgroup_each_pid(cgroup, look_at_process, &survey));
    note_error(&survey, cgroup_each_thread(cgroup, look_at_thread, &survey));
    return survey.found;
}

struct holdings holdings_of_descriptors(void)
{
    struct survey survey = {0};

    note_error(&survey, devices_tap_majors(&survey.majors));
    look_at_descriptors(&survey, "/proc/self");
    return survey.found;
}

int process_status_number(const char *status, const char *key, unsigned skip, int base,
                          uint64_t *number)
{
    /* The kernel escapes line ends in the process's name, which is the first line. */
    AUTO_FREE char *heading = xasprintf("\n%s:\t", key);
    const char *line = strstr(status, heading);

    if (!line)
        return -ENOENT;
    char *end = (char *)line + strlen(heading);

    for (unsigned i = 0; i <= skip; i++)
        *number = strtoull(end, &end, base);
    return 0;
}
