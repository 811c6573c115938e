#include "daemon/children/recorder.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/message.h"
#include "base/paths.h"
#include "daemon/children/child.h"
#include "daemon/report/info_files.h"
#include "daemon/report/log_owner.h"

#define HUNG_AFTER_S 3U /* doubled after each failure, in case it was only slow */
#define SYNC_TIMEOUT_NS (6 * NS_PER_S)
#define RECEIPTS_PER_TURN 64

struct waiter {
    TAILQ_ENTRY(waiter) link;
    uint64_t serial;
    struct event *timer;
    void (*done)(void *arg);
    void *arg;
};

static TAILQ_HEAD(, waiter) waiters = TAILQ_HEAD_INITIALIZER(waiters);
static struct recorder_counts counts;
static struct child child;
static struct account account;
static int queue[2]; /* the daemon's end, and the recorder's */
static int held;
static struct event *timer;
static uint64_t dismissal; /* the serial of the latest */
static unsigned silent_s, failures;

const struct recorder_counts *recorder_counts(void)
{
    return &counts;
}

size_t recorder_backlog(void)
{
    int bytes = 0;

    ioctl(queue[0], SIOCOUTQ, &bytes);
    return (size_t)bytes;
}

void recorder_count_drops(struct sandbox *sandbox, struct drops drops)
{
    counts.events_dropped += drops.count;
    if (sandbox)
        drops_add(&sandbox->recording.dropped, drops);
}

static int launch(void)
{
    struct recorder_start start = {postern.config.log_max_bytes,
                                   config_says(postern.config.log_to, "journal"),
                                   config_says(postern.config.log_to, "syslog"), failures};
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    AUTO_FD int ours = pair[0], theirs = pair[1], log = open(PATH_LOG, O_PATH | O_CLOEXEC);
    ssize_t sent =
        message_send(ours, &start, sizeof(start), (int[]){queue[1], held, log}, log < 0 ? 2 : 3);
    struct launch how = {
        .argv = (char *[]){RECORDER_PROGRAM, NULL}, .link = theirs, .account = account};

    silent_s = 0;
    return sent < 0 ? (int)sent : child_watch(&child, launch_program(&how));
}

/* It runs each second for as long as the queue holds something, and once more. */
static void review(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    int err = 0;

    daemon_drop_event(&timer);
    if (counts.stored == counts.sent) {
        if (sandbox_count == 0 && dismissal != counts.sent &&
            !recorder_send((struct recorder_message){.type = RECORDER_DISMISS}, NULL, NULL, -1))
            dismissal = counts.sent;
        return;
    }
    if (child.pid ? ++silent_s > HUNG_AFTER_S << MIN(failures, 6) : (err = launch()) != 0) {
        if (counts.trouble != -ETIMEDOUT)
            say("the recorder %s: %s", err ? "cannot start" : "hangs", strerror(-err ?: ETIMEDOUT));
        counts.trouble = -ETIMEDOUT;
        child_kill(&child);
    }
    daemon_after(&timer, NS_PER_S, review, NULL);
}

static void on_recorder_exit(int status)
{
    if (WIFEXITED(status) && WEXITSTATUS(status) == RECORDER_NEEDS_FILES)
        log_give_to(account, postern.readers);
    else if (status != 0 && failures == 0)
        say("the recorder ended with wait status %d; the next takes over its queue", status);
    failures += status != 0;
    counts.restarts += status != 0;
    if (failures > 2)
        counts.trouble = -ETIMEDOUT;
    if (counts.stored != counts.sent)
        daemon_after(&timer, failures > 2 ? NS_PER_S : 0, review, NULL);
}

int recorder_send(struct recorder_message message, const struct spec *spec,
                  const struct ruleset *ruleset, int file)
{
    AUTO_JSON json_object *about = json_new();
    AUTO_FD int policy = ruleset ? ruleset_file(ruleset) : -1;
    int fds[] = {policy, file};

    if (spec) {
        json_set_text(about, "name", spec->name);
        json_set_text(about, "container_id", spec->container_id);
        json_set_text(about, "image", spec->image);
        labels_put(about, "labels", &spec->labels, false);
        message.epoch = spec->epoch;
    }
    const char *text = json_line(about);
    size_t len = sizeof(message) + strlen(text);
    AUTO_FREE char *bytes = xcalloc(len + 1, 1);

    message.serial = counts.sent + 1;
    message.has_policy = policy >= 0;
    message.policy = ruleset ? ruleset->serial : 0;
    if (!message.time.tv_sec)
        clock_gettime(CLOCK_REALTIME, &message.time);
    stpcpy(mempcpy(bytes, &message, sizeof(message)), text);
    ssize_t sent =
        message_send(queue[0], bytes, len, fds + (policy < 0), (policy >= 0) + (file >= 0));

    if (sent < 0)
        return (int)sent;
    /* A new recorder is started from the loop, so that whoever asked has the reply first. */
    if (counts.sent++ == counts.stored && (!timer || !child.pid))
        daemon_after(&timer, child.pid ? NS_PER_S : 0, review, NULL);
    return 0;
}

int recorder_send_bytes(struct recorder_message message, const struct spec *spec,
                        const struct ruleset *ruleset, const void *bytes, size_t len)
{
    AUTO_FD int file = file_in_memory(bytes, len);

    return file < 0 ? file : recorder_send(message, spec, ruleset, file);
}

static void finish(int fd UNUSED, short what UNUSED, void *arg)
{
    AUTO_FREE struct waiter *waiter = arg;

    TAILQ_REMOVE(&waiters, waiter, link);
    daemon_drop_event(&waiter->timer);
    if (waiter->serial > counts.stored)
        counts.trouble = -ETIMEDOUT;
    waiter->done(waiter->arg);
}

void recorder_sync(void (*done)(void *arg), void *arg)
{
    struct waiter *waiter = xcalloc(1, sizeof(*waiter));

    *waiter = (struct waiter){.serial = counts.sent, .done = done, .arg = arg};
    TAILQ_INSERT_TAIL(&waiters, waiter, link);
    daemon_after(&waiter->timer, counts.stored == counts.sent ? 0 : SYNC_TIMEOUT_NS, finish,
                 waiter);
}

static void write_metrics(const char *text)
{
    static int last_err;
    const char *path = postern.config.metrics_file;
    int err = path ? file_replace(path, text, strlen(text), 0644) : 0;

    if (err && err != last_err)
        say("cannot write %s (metrics-file): %s", path, strerror(-err));
    last_err = err;
}

/* What was not stored is told again. */
static void take_loss(struct recording *own, uint32_t type, struct drops lost)
{
    if (type == RECORDER_DROPPED) {
        own->drops_logged.count -= MIN(lost.count, own->drops_logged.count);
        own->drops_logged.unwritten -= MIN(lost.unwritten, own->drops_logged.unwritten);
    }
    if (type == RECORDER_REQUEST || type == RECORDER_REQUESTS_DROPPED)
        drops_add(&own->requests_dropped, lost);
    if (type == RECORDER_TRAFFIC)
        own->traffic_stored = 0;
}

/* A false receipt can spoil the log, its counters and the two texts, but nothing that enforces. */
static void take_receipt(const struct receipt *receipt, const char *text)
{
    struct sandbox *sandbox = sandbox_by_id(receipt->sandbox);

    counts.forwards_dropped += receipt->forwards_dropped;
    if (receipt->type == RECORDER_REFUSED && sandbox)
        info_write_refused(&sandbox->spec, text);
    if (receipt->serial <= counts.stored || receipt->serial > counts.sent)
        return;
    counts.stored = receipt->serial;
    counts.trouble = -(int)MIN(receipt->trouble, EHWPOISON);
    silent_s = failures = 0;
    if (receipt->type == RECORDER_METRICS && !receipt->lost.count)
        write_metrics(text);
    if (receipt->type == RECORDER_EVENT && receipt->lost.count)
        recorder_count_drops(sandbox, (struct drops){1, 1});
    if (sandbox && receipt->lost.count)
        take_loss(&sandbox->recording, receipt->type, receipt->lost);
}

static void on_receipts(int fd, short what UNUSED, void *arg UNUSED)
{
    static struct {
        struct receipt receipt;
        char text[RECEIPT_TEXT_MAX + 1];
    } got;

    for (int i = 0; i < RECEIPTS_PER_TURN; i++) {
        ssize_t len = recv(fd, &got, sizeof(got.receipt) + RECEIPT_TEXT_MAX, MSG_TRUNC);
        size_t text_len = (size_t)len - sizeof(got.receipt);

        if (len < 0)
            break;
        if (text_len > RECEIPT_TEXT_MAX) /* so is that of a message which is too short */
            continue;
        got.text[text_len] = '\0';
        take_receipt(&got.receipt, got.text);
    }
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): finish() takes it off the list */
    while (!TAILQ_EMPTY(&waiters) && TAILQ_FIRST(&waiters)->serial <= counts.stored)
        finish(-1, 0, TAILQ_FIRST(&waiters));
}

int recorder_start(struct error *error)
{
    /* The kernel doubles the number. */
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, queue) < 0 ||
        fcntl(queue[0], F_SETFL, O_NONBLOCK) < 0 ||
        setsockopt(queue[0], SOL_SOCKET, SO_SNDBUFFORCE, &(int){RECORDER_QUEUE_BYTES / 2},
                   sizeof(int)) < 0 ||
        (held = memfd_create("postern-held", MFD_CLOEXEC | MFD_ALLOW_SEALING)) < 0 ||
        ftruncate(held, RECORDER_HELD_BYTES) < 0 ||
        fcntl(held, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK) < 0)
        return fail_errno(error, -errno, "cannot make the recorder's queue");
    child.on_exit = on_recorder_exit;
    account = account_find(RECORDER_PROGRAM, ID_OF_RECORDER);
    log_give_to(account, postern.readers);
    daemon_watch(queue[0], on_receipts, NULL);
    return 0;
}

void recorder_stop(void)
{
    if (counts.stored == counts.sent)
        return;
    say("%llu records are lost: the recorder has not stored them in time",
        (unsigned long long)(counts.sent - counts.stored));
    child_kill(&child);
}
