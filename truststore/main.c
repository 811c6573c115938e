/*
 * postern-truststore keeps one sandbox's stores of roots, for as long as that runs. It reads the
 * image's files and the sandbox's, so it reaches those few directories and nothing else.
 *
 * The sandbox sees copies, which also hold its authority. What it changes in them, as by installing
 * ca-certificates, goes to the real directories without the authority, and so into its layer. What
 * the host changes in those, as by `docker cp`, goes to the copies.
 */
#include <malloc.h>
#include <poll.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/inotify.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/launch.h"
#include "base/message.h"
#include "base/syscalls.h"
#include "protocol/truststore_link.h"
#include "truststore/entry.h"
#include "truststore/formats.h"
#include "truststore/mirror.h"

#define AUTHORITY_BYTES_MAX 16384
#define MEMORY_BYTES_MAX (8UL * TRUSTSTORE_BYTES_MAX)
#define REPEAT_NS (NS_PER_S / 50)
#define REPEAT_NS_MAX (10 * NS_PER_S)
/* A sandbox can keep it busy, so it rests this many times as long as it has worked. */
#define RESTS 4

static struct mirror mirrors[TRUSTSTORES_MAX];
static size_t mirror_count;
static int watch = -1;

/* Its capabilities let it keep each file's owner, and only count for what it can name. */
static bool restrict_self(int new_root)
{
    /* clang-format off */
    static const int calls[] = {
        SCMP_SYS(openat), SCMP_SYS(statx), SCMP_SYS(newfstatat), SCMP_SYS(fstat), SCMP_SYS(fcntl),
        SCMP_SYS(getdents64), SCMP_SYS(readlinkat), SCMP_SYS(symlinkat), SCMP_SYS(mkdirat),
        SCMP_SYS(unlinkat), SCMP_SYS(renameat), SCMP_SYS(renameat2), SCMP_SYS(fchownat),
        SCMP_SYS(fchmodat), SCMP_SYS(utimensat), SCMP_SYS(pwrite64), SCMP_SYS(ftruncate),
        SCMP_SYS(fchdir), SCMP_SYS(inotify_add_watch), SCMP_SYS(ppoll), SCMP_SYS(fallocate),
    };
    /* clang-format on */

    signal(SIGIO, SIG_IGN); /* it comes when somebody waits for a lease */
    setrlimit(RLIMIT_DATA, &(struct rlimit){MEMORY_BYTES_MAX, MEMORY_BYTES_MAX});
    watch = inotify_init1(IN_NONBLOCK);
    return watch >= 0 && fchdir(new_root) == 0 && chroot(".") == 0 &&
           syscalls_restrict(&(struct syscalls){calls, COUNT(calls), .is_offline = true},
                             &(struct error){""}) == 0;
}

/* Under its hash it is a file, since `openssl rehash` removes each link that it would not make. */
static bool add_own_file(int copy, enum truststore_type type)
{
    const char *name =
        type == TRUSTSTORE_OF_ANCHORS ? AUTHORITY_FILE ".crt" : authority_hash_name();
    struct entry like = {.directory = copy, .name = "."};
    struct content pem = {(char *)authority_pem(), strlen(authority_pem())};

    if (type == TRUSTSTORE_OF_BUNDLES || !entry_read(&like))
        return type == TRUSTSTORE_OF_BUNDLES;
    like.status.stx_mode = S_IFREG | 0644;
    return entry_put(&like, &pem, &(struct entry){.directory = copy, .name = name});
}

static struct pass update(struct mirror *mirror)
{
    struct pass pass = {.watch = watch, .room = TRUSTSTORE_BYTES_MAX};

    for (const struct mirror *other = mirrors; other < mirrors + mirror_count; other++)
        pass.room -= other == mirror ? 0 : MIN(other->bytes, pass.room);
    mirror_update(mirror, &pass);
    return pass;
}

/* Nothing goes out of a copy before it has been filled. */
static void take_store(const struct truststore_message *message, struct message_fds *fds)
{
    struct mirror mirror = {.real = fds->fd[0], .copy = fds->fd[1]};
    struct pass pass = update(&mirror);
    bool is_filled = !pass.has_failed && strlen(pass.mounts ?: "") < TRUSTSTORE_ANSWER_MAX - 1 &&
                     add_own_file(mirror.copy, message->type);
    AUTO_FREE char *answer =
        xasprintf("%c%s", is_filled ? TRUSTSTORE_IS_FILLED : TRUSTSTORE_HAS_FAILED,
                  is_filled ? pass.mounts ?: "" : "");

    free(pass.mounts);
    mirror.is_writable = message->is_writable;
    if (is_filled) {
        mirrors[mirror_count++] = mirror;
        fds->count = 0;
    } else {
        free(mirror.records.at);
    }
    if (write(LINK_FD, answer, strlen(answer)) < 0)
        _exit(STATUS_FAILED);
}

static void take_stores(void)
{
    while (mirror_count < TRUSTSTORES_MAX) {
        AUTO(message_fds_close) struct message_fds fds = {0};
        struct truststore_message message;

        if (message_receive(LINK_FD, &message, sizeof(message), &fds) != sizeof(message))
            return;
        if (fds.count != 2 || (watch < 0 && !restrict_self(fds.fd[1])))
            _exit(STATUS_FAILED);
        take_store(&message, &fds);
    }
}

/* Returns whether to do it again soon. */
static bool catch_up(void)
{
    char events[4096];
    bool must_repeat = false;

    for (unsigned i = 0; i < TRUSTSTORE_FILES_MAX && read(watch, events, sizeof(events)) > 0; i++)
        continue;
    for (size_t i = 0; i < mirror_count; i++) {
        struct pass pass = update(&mirrors[i]);

        /* What a pass has removed may be the room that it lacked, as for a file's new name. */
        if (pass.has_failed) {
            free(pass.mounts);
            pass = update(&mirrors[i]);
        }
        free(pass.mounts);
        must_repeat |= pass.must_repeat;
    }
    return must_repeat;
}

/* With 0, for as long as it takes. */
static void wait_for(struct pollfd *wanted, nfds_t count, uint64_t ns)
{
    struct timespec time = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};

    ppoll(wanted, count, ns ? &time : NULL, NULL);
}

static void keep(int sandbox)
{
    struct pollfd wanted[] = {{sandbox, POLLIN, 0}, {watch, POLLIN, 0}};
    bool has_ended = false;

    for (uint64_t repeat_ns = 0; !has_ended;) {
        malloc_trim(0);
        wait_for(wanted, COUNT(wanted), repeat_ns);
        has_ended = wanted[0].revents;
        uint64_t start_ns = boot_ns();

        repeat_ns = catch_up() ? MIN(2 * repeat_ns + REPEAT_NS, REPEAT_NS_MAX) : 0;
        wait_for(wanted, 1, RESTS * (boot_ns() - start_ns) + 1);
    }
}

int main(void)
{
    struct truststore_message message;
    struct message_fds fds = {0};
    AUTO_FREE char *pem = NULL;

    if (message_receive(LINK_FD, &message, sizeof(message), &fds) != sizeof(message) ||
        message.type != TRUSTSTORE_BEGIN || fds.count != 3 ||
        file_read_fd(fds.fd[0], AUTHORITY_BYTES_MAX, &pem, NULL) || !authority_set(pem))
        return STATUS_FAILED;
    close(fds.fd[0]);
    take_stores();
    close(LINK_FD);
    if (mirror_count > 0)
        keep(fds.fd[1]);
    return STATUS_OK;
}
