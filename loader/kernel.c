#include "loader/kernel.h"

#include <bpf/bpf.h>
#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/membarrier.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/paths.h"
#include "postern.skel.h"

#define TEXT_OF(x) #x
#define FORMAT_DIR(format) PATH_PINS "/v" TEXT_OF(format)
#define PINS FORMAT_DIR(MAPS_FORMAT)
#define FRESH_PINS PATH_PINS "/new"
#define BATCH 4096

#define STILL_ENFORCED "existing sandboxes stay enforced"

static void skeleton_free_at(struct postern_bpf **skeleton)
{
    postern_bpf__destroy(*skeleton);
}

/* libbpf's warnings hold the verifier's log, which a bug report needs. */
static int print_warnings(enum libbpf_print_level level, const char *format, va_list args)
{
    return level == LIBBPF_WARN && geteuid() == 0 ? vfprintf(stderr, format, args) : 0;
}

static int mount_bpffs(struct error *error)
{
    struct statfs fs;

    if (statfs(PATH_BPFFS, &fs) == 0 && (uint32_t)fs.f_type == BPF_FS_MAGIC)
        return 0;
    if (mount("bpf", PATH_BPFFS, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=700") < 0)
        return fail_errno(error, -errno,
                          "no BPF filesystem on " PATH_BPFFS ", and cannot mount one");
    return 0;
}

static int check_formats(struct error *error)
{
    DIR *dir = opendir(PATH_PINS);
    uint64_t newest = 0, format = 0;

    if (!dir)
        return fail_errno(error, -errno, "cannot read " PATH_PINS);
    for (const struct dirent *entry; (entry = readdir(dir));)
        if (entry->d_name[0] == 'v' && !parse_number(entry->d_name + 1, UINT32_MAX, &format))
            newest = format > newest ? format : newest;
    closedir(dir);
    if (newest > MAPS_FORMAT)
        return fail(error, -EPROTO,
                    "the maps in " PATH_PINS
                    "/v%u are from a newer version of Postern; " STILL_ENFORCED
                    "; run that version",
                    (unsigned)newest);
    return 0;
}

static int reuse_map(struct bpf_map *map, const char *path)
{
    struct bpf_map_info info = {0};
    uint32_t len = sizeof(info);
    AUTO_FD int fd = bpf_obj_get(path);

    if (fd < 0 || bpf_obj_get_info_by_fd(fd, &info, &len) < 0)
        return -errno;
    if (info.type != bpf_map__type(map) || info.key_size != bpf_map__key_size(map) ||
        info.value_size != bpf_map__value_size(map) || strcmp(info.name, bpf_map__name(map)) != 0)
        return -EMEDIUMTYPE;
    return bpf_map__reuse_fd(map, fd);
}

static int reuse_maps(struct bpf_object *object, struct error *error)
{
    for (struct bpf_map *map = NULL; (map = bpf_object__next_map(object, map));) {
        AUTO_FREE char *path = xasprintf(PINS "/%s", bpf_map__name(map));
        int err = bpf_map__is_internal(map) ? 0 : reuse_map(map, path);

        if (err)
            return fail(error, err,
                        "the pinned map %s is damaged (%s); " STILL_ENFORCED "; remove " PINS
                        " to go on with new maps, which forgets their grants",
                        path, strerror(-err));
    }
    return 0;
}

/* The directory gets its name last, so it never holds only some of the maps. */
static int pin_maps(struct bpf_object *object, struct error *error)
{
    int err = file_make_dirs(FRESH_PINS, 0700);

    for (struct bpf_map *map = NULL; !err && (map = bpf_object__next_map(object, map));) {
        AUTO_FREE char *path = xasprintf(FRESH_PINS "/%s", bpf_map__name(map));

        unlink(path);
        if (!bpf_map__is_internal(map))
            err = bpf_obj_pin(bpf_map__fd(map), path);
    }
    if (!err && rename(FRESH_PINS, PINS) < 0)
        err = -errno;
    return err ? fail_errno(error, err, "cannot pin the maps in " PINS) : 0;
}

static int load(struct postern_bpf *skeleton, struct error *error)
{
    int err = postern_bpf__load(skeleton);

    if (err == -EPERM)
        return fail(error, err,
                    "not permitted to load BPF programs; that needs root's CAP_BPF, "
                    "CAP_NET_ADMIN and CAP_PERFMON, outside any user namespace");
    if (err)
        return fail_errno(error, err,
                          "the kernel refuses the BPF programs; Postern needs Linux "
                          "6.1 or later with CONFIG_BPF_SYSCALL and CONFIG_CGROUP_BPF");
    return 0;
}

/* Bare descriptors are kept, so that libbpf's copy of the object can go. */
#define COPY(fd) fcntl(fd, F_DUPFD_CLOEXEC, 0)
#define KEEP(map) ((kernel->map = COPY(bpf_map__fd(from->maps.map))) >= 0)

static bool keep_maps(struct kernel *kernel, const struct postern_bpf *from)
{
    return KEEP(sandboxes) && KEEP(address_rules) && KEEP(name_rules) && KEEP(more_rules) &&
           KEEP(tallies) && KEEP(grants) && KEEP(names) && KEEP(flows) && KEEP(totals) &&
           KEEP(events);
}

static int keep_programs(struct kernel *kernel, const struct postern_bpf *from)
{
    const struct bpf_program *programs[HOOK_COUNT] = {
        [HOOK_GETPEERNAME4] = from->progs.postern_getpeername4,
        [HOOK_GETPEERNAME6] = from->progs.postern_getpeername6,
        [HOOK_RECVMSG4] = from->progs.postern_recvmsg4,
        [HOOK_RECVMSG6] = from->progs.postern_recvmsg6,
        [HOOK_EGRESS] = from->progs.postern_egress,
        [HOOK_SOCKET] = from->progs.postern_socket,
        [HOOK_CONNECT4] = from->progs.postern_connect4,
        [HOOK_CONNECT6] = from->progs.postern_connect6,
        [HOOK_SENDMSG4] = from->progs.postern_sendmsg4,
        [HOOK_SENDMSG6] = from->progs.postern_sendmsg6,
    };

    for (int hook = 0; hook < HOOK_COUNT; hook++) {
        int fd = COPY(bpf_program__fd(programs[hook]));

        if (fd < 0)
            return -errno;
        kernel->programs[hook].fd = fd;
        kernel->programs[hook].attach_type = (int)bpf_program__expected_attach_type(programs[hook]);
    }
    return 0;
}

int kernel_open(struct kernel *kernel, struct error *error)
{
    libbpf_set_print(print_warnings);
    AUTO(skeleton_free_at) struct postern_bpf *skeleton = must(postern_bpf__open());
    int err = mount_bpffs(error);

    if (!err && (err = file_make_dirs(PATH_PINS, 0700)))
        return fail_errno(error, err, "cannot make " PATH_PINS);
    if (err || (err = check_formats(error)))
        return err;
    if (access(PINS, F_OK) == 0)
        err = reuse_maps(skeleton->obj, error);
    else if (!(err = load(skeleton, error)))
        err = pin_maps(skeleton->obj, error);
    if (!err && !keep_maps(kernel, skeleton))
        return fail_errno(error, -errno, "cannot hold the BPF maps");
    if (!err)
        kernel->unloaded = TAKE(skeleton);
    return err;
}

int kernel_load(struct kernel *kernel, struct error *error)
{
    const struct postern_bpf *skeleton = kernel->unloaded;

    if (!skeleton)
        return 0;
    int err =
        bpf_program__fd(skeleton->progs.postern_egress) >= 0 ? 0 : load(kernel->unloaded, error);

    if (!err && (err = keep_programs(kernel, skeleton)))
        return fail_errno(error, err, "cannot hold the BPF programs");
    if (!err)
        postern_bpf__destroy(TAKE(kernel->unloaded));
    return err;
}

int kernel_try(struct error *error)
{
    libbpf_set_print(NULL);
    AUTO(skeleton_free_at) struct postern_bpf *skeleton = must(postern_bpf__open());

    return load(skeleton, error);
}

void kernel_wait_for_readers(void)
{
    /* This waits out an RCU grace period. Tickless kernels refuse it, and get a long pause. */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0) < 0)
        usleep(100000);
}

int kernel_add_tally(const struct kernel *kernel, uint64_t sandbox)
{
    struct number_key key = number_key(sandbox);
    struct tally tally = {0};

    if (bpf_map_lookup_elem(kernel->tallies, &key, &tally) == 0)
        return 0;
    return bpf_map_update_elem(kernel->tallies, &key, &tally, BPF_ANY);
}

void kernel_remove_tally(const struct kernel *kernel, uint64_t sandbox)
{
    struct number_key key = number_key(sandbox);

    bpf_map_delete_elem(kernel->tallies, &key);
}

struct verdict_counts kernel_tally(const struct kernel *kernel, uint64_t sandbox)
{
    struct number_key key = number_key(sandbox);
    struct tally tally = {0};

    bpf_map_lookup_elem(kernel->tallies, &key, &tally);
    return tally.counts;
}

struct verdict_counts kernel_totals(const struct kernel *kernel)
{
    int cpus = libbpf_num_possible_cpus();
    struct verdict_counts sum = {0};

    if (cpus <= 0)
        return sum;
    AUTO_FREE struct verdict_counts *each = xcalloc((size_t)cpus, sizeof(*each));

    bpf_map_lookup_elem(kernel->totals, &(uint32_t){0}, each);
    for (int cpu = 0; cpu < cpus; cpu++) {
        for (int reason = 0; reason < REASON_SLOTS; reason++) {
            sum.verdicts[reason] += each[cpu].verdicts[reason];
            sum.audited[reason] += each[cpu].audited[reason];
        }
        sum.events_dropped += each[cpu].events_dropped;
    }
    return sum;
}

int kernel_each_entry(int map, size_t key_size, size_t value_size,
                      void (*visit)(const void *key, const void *value, void *arg), void *arg)
{
    AUTO_FREE char *keys = xcalloc(BATCH, key_size);
    AUTO_FREE char *values = xcalloc(BATCH, value_size);
    uint64_t position = 0;
    int err = 0;

    for (void *from = NULL; !err; from = &position) {
        uint32_t count = BATCH;

        err = bpf_map_lookup_batch(map, from, &position, keys, values, &count, NULL);
        if (err && err != -ENOENT)
            return err;
        for (size_t i = 0; i < count; i++)
            visit(keys + i * key_size, values + i * value_size, arg);
    }
    return 0;
}

void kernel_prune(int map, size_t key_size, bool (*is_stale)(const void *key, void *arg), void *arg)
{
    AUTO_FREE char *key = xcalloc(1, key_size);
    AUTO_FREE char *next = xcalloc(1, key_size);

    /* The next key is fetched first: asking after a deleted key would start from the top. */
    for (bool more = bpf_map_get_next_key(map, NULL, next) == 0; more;) {
        memcpy(key, next, key_size);
        more = bpf_map_get_next_key(map, key, next) == 0;
        if (is_stale(key, arg))
            bpf_map_delete_elem(map, key);
    }
}
