/*
 * postern-truststore keeps one sandbox's stores of roots, for as long as that runs. It reads the
 * image's files and the sandbox's, so it reaches those few directories and nothing else.
 *
 * The sandbox sees copies, which also hold its authority. What it changes in them, as by installing
 * ca-certificates, goes to the real directories without the authority, and so into its layer. What
 * the host changes in those, as by `docker cp`, goes to the copies.
 */
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/launch.h"
#include "base/message.h"
#include "base/syscalls.h"
#include "protocol/truststore_link.h"
#include "truststore/formats.h"
#include "truststore/mirror.h"

#define AUTHORITY_BYTES_MAX 16384
#define MEMORY_BYTES_MAX (6UL * TRUSTSTORE_MIB << 20)
#define REPEAT_MS 100
/* A sandbox can keep it busy, so it rests this many times as long as it has worked. */
#define RESTS 4

struct store {
    struct truststore_message is;
    int real, copy;
};

static struct store stores[TRUSTSTORES_MAX];
static size_t store_count;
static struct mirroring watching;
static int sandbox = -1;

static int take_orders(struct error *error)
{
    for (;;) {
        struct truststore_message message;
        struct message_fds fds = {0};
        AUTO_FREE char *pem = NULL;

        if (message_receive(LINK_FD, &message, sizeof(message), &fds) != sizeof(message))
            return fail(error, -EPROTO, "it is of another version");
        if (message.type != TRUSTSTORE_BEGIN && fds.count == 2 && store_count < TRUSTSTORES_MAX) {
            stores[store_count++] = (struct store){message, fds.fd[0], fds.fd[1]};
            continue;
        }
        sandbox = fds.fd[1];
        return fds.count != 3 || file_read_fd(fds.fd[0], AUTHORITY_BYTES_MAX, &pem, NULL) ||
                       !authority_set(pem)
                   ? fail(error, -EBADMSG, "the authority cannot be read")
                   : 0;
    }
}

/* Its capabilities let it keep each file's owner, and only count for what it can name. */
static int restrict_self(struct error *error)
{
    /* clang-format off */
    static const int calls[] = {
        SCMP_SYS(openat), SCMP_SYS(statx), SCMP_SYS(newfstatat), SCMP_SYS(fstat), SCMP_SYS(fcntl),
        SCMP_SYS(getdents64), SCMP_SYS(readlinkat), SCMP_SYS(symlinkat), SCMP_SYS(mkdirat),
        SCMP_SYS(unlinkat), SCMP_SYS(renameat), SCMP_SYS(renameat2), SCMP_SYS(fchownat),
        SCMP_SYS(fchmodat), SCMP_SYS(utimensat), SCMP_SYS(pwrite64), SCMP_SYS(ftruncate),
        SCMP_SYS(fchdir), SCMP_SYS(inotify_add_watch), SCMP_SYS(ppoll),
    };
    /* clang-format on */

    signal(SIGIO, SIG_IGN); /* it comes when somebody waits for a lease */
    setrlimit(RLIMIT_DATA, &(struct rlimit){MEMORY_BYTES_MAX, MEMORY_BYTES_MAX});
    watching.real_watch = inotify_init1(IN_NONBLOCK);
    watching.copy_watch = inotify_init1(IN_NONBLOCK);
    if (watching.copy_watch < 0 || fchdir(stores[0].copy) < 0 || chroot(".") < 0)
        return fail_errno(error, -errno, "cannot enter the store");
    return syscalls_restrict(&(struct syscalls){calls, COUNT(calls), .is_offline = true}, error);
}

/* These stay as the system's tools leave them. */
static bool add_own_files(const struct store *store)
{
    const char *name =
        store->is.type == TRUSTSTORE_OF_ANCHORS ? AUTHORITY_FILE ".crt" : AUTHORITY_FILE;
    AUTO_FREE char *link = authority_hash_name();

    if (store->is.type == TRUSTSTORE_OF_BUNDLES)
        return true;
    AUTO_FD int file = openat(store->copy, name, O_WRONLY | O_CREAT | O_EXCL, 0644);
    struct stat owner;

    if (file < 0 || fstat(store->copy, &owner) < 0 || fchmodat(store->copy, name, 0644, 0) < 0 ||
        fchownat(store->copy, name, owner.st_uid, owner.st_gid, 0) < 0 ||
        (errno = -file_write_fd(file, authority_pem(), strlen(authority_pem()))))
        return false;
    return store->is.type != TRUSTSTORE_OF_HASHES ||
           (symlinkat(name, store->copy, link) == 0 &&
            fchownat(store->copy, link, owner.st_uid, owner.st_gid, AT_SYMLINK_NOFOLLOW) == 0);
}

static struct mirroring mirror_all(bool is_outward, bool only_adds)
{
    struct mirroring mirroring = watching;

    mirroring.is_outward = is_outward;
    mirroring.only_adds = only_adds;
    for (size_t i = 0; i < store_count; i++)
        if (!is_outward || stores[i].is.is_writable)
            mirror(stores[i].real, stores[i].copy, &mirroring);
    return mirroring;
}

/* Returns whether there were any changes. */
static bool drain(int watch)
{
    char events[4096];
    bool has_any = false;

    for (int i = 0; i < TRUSTSTORE_FILES && read(watch, events, sizeof(events)) > 0; i++)
        has_any = true;
    return has_any;
}

static int fill(struct error *error)
{
    int cause = mirror_all(false, false).error;

    for (size_t i = 0; !cause && i < store_count; i++)
        cause = add_own_files(&stores[i]) ? 0 : errno;
    drain(watching.copy_watch);
    return cause ? fail_errno(error, -cause,
                              "a store of roots cannot be copied; one may have %d MiB in %d files",
                              TRUSTSTORE_MIB, TRUSTSTORE_FILES)
                 : 0;
}

/* Returns whether to do it again soon. */
static bool catch_up(bool must_repeat)
{
    bool has_copy_changed = drain(watching.copy_watch) || must_repeat;
    bool has_real_changed = drain(watching.real_watch);

    must_repeat = has_copy_changed && mirror_all(true, has_real_changed).must_repeat;
    /* Its own writes would come back, and undo what the sandbox has done since. */
    if (has_copy_changed)
        drain(watching.real_watch);
    return (has_real_changed && mirror_all(false, has_copy_changed).must_repeat) || must_repeat;
}

static void wait_for(struct pollfd *wanted, nfds_t count, uint64_t ns)
{
    struct timespec time = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};

    ppoll(wanted, count, ns ? &time : NULL, NULL);
}

static void keep(void)
{
    struct pollfd wanted[] = {
        {sandbox, POLLIN, 0}, {watching.real_watch, POLLIN, 0}, {watching.copy_watch, POLLIN, 0}};

    for (bool must_repeat = false, has_ended = false; !has_ended;) {
        malloc_trim(0);
        wait_for(wanted, COUNT(wanted), must_repeat ? REPEAT_MS * NS_PER_S / 1000 : 0);
        has_ended = wanted[0].revents;
        uint64_t start_ns = boot_ns();

        must_repeat = catch_up(must_repeat);
        wait_for(wanted, 1, RESTS * (boot_ns() - start_ns) + 1);
    }
}

int main(void)
{
    struct error error = {""};

    if (take_orders(&error) == 0 && store_count > 0 && restrict_self(&error) == 0)
        fill(&error);
    if (write(LINK_FD, error.text, strlen(error.text) + 1) < 0 || error.text[0])
        return STATUS_FAILED;
    close(LINK_FD);
    if (store_count > 0)
        keep();
    return STATUS_OK;
}
