/*
 * postern-recorder puts what the daemon hands over into words, suggests entries, stores the log and
 * forwards it. That means reading names and paths that a sandbox chose, so it has its own user and
 * reaches nothing but the log. It may block: the daemon never waits for it.
 */
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/message.h"
#include "protocol/metrics.h"
#include "recorder/eventlog.h"
#include "recorder/forward.h"
#include "recorder/lockdown.h"
#include "recorder/log_store.h"
#include "recorder/policies.h"
#include "recorder/queue.h"
#include "recorder/refused.h"
#include "recorder/traffic.h"

/* A message on which so many recorders have failed is given up, so that the others get through. */
#define FAILURES_MAX 3
#define NICENESS 5 /* in a flood of events, DNS and attaches come first */
#define CHANGE_BYTES_MAX (4U << 20)

static bool store_event(struct event_source *source, const struct task *task)
{
    AUTO_JSON json_object *shown = NULL;

    if (task->message.event.verdict != EVENT_USE)
        source->policy = policies_get(task->message.policy, task->policy);
    bool is_stored = eventlog_record(source, task->message.event, &shown);

    if (shown && task->file >= 0)
        refused_add(source->id, task->file, shown);
    return is_stored;
}

static bool store_change(const struct event_source *source, int file)
{
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    AUTO_JSON json_object *change =
        file_read_fd(file, CHANGE_BYTES_MAX, &text, &len) ? NULL : json_parse(text, len);

    return change && eventlog_change(source, change);
}

static bool store(const struct task *task)
{
    const struct recorder_message *message = &task->message;
    struct event_source source = {.name = json_get_text(task->about, "name"),
                                  .about = task->about,
                                  .id = message->sandbox,
                                  .epoch = (uint32_t)message->epoch,
                                  .time = message->time};

    if (!source.name || !logfile_takes_name(source.name))
        return false;
    switch (message->type) {
    case RECORDER_BEGIN:
        return eventlog_begin(&source, message->is_audit);
    case RECORDER_EVENT:
        return store_event(&source, task);
    case RECORDER_REQUEST:
        return eventlog_request(&source, &message->request, message->secret);
    case RECORDER_DROPPED:
    case RECORDER_REQUESTS_DROPPED:
        return eventlog_dropped(&source, message->drops, message->type != RECORDER_DROPPED);
    case RECORDER_CHANGE:
        return store_change(&source, task->file);
    case RECORDER_TRAFFIC:
        return traffic_store(&source, task->file);
    case RECORDER_END:
        refused_forget(source.id);
        return traffic_close(&source, task->file, message->policy, task->policy);
    default:
        return false;
    }
}

static char *word_metrics(int file)
{
    struct metrics metrics;

    return read(file, &metrics, sizeof(metrics)) == sizeof(metrics) ? metrics_format(&metrics)
                                                                    : NULL;
}

static void carry_out(const struct task *task, bool gives_up)
{
    const struct recorder_message *message = &task->message;
    struct receipt receipt = {message->type, .serial = message->serial,
                              .sandbox = message->sandbox};
    AUTO_FREE char *text = message->type == RECORDER_METRICS ? word_metrics(task->file) : NULL;

    /* A change holds nothing that a sandbox chose, so it is not what they failed on. */
    if (!text && ((gives_up && message->type != RECORDER_CHANGE) || !store(task)))
        receipt.lost =
            message->type == RECORDER_DROPPED || message->type == RECORDER_REQUESTS_DROPPED
                ? message->drops
                : (struct drops){1, 1};
    receipt.trouble = (uint32_t)-log_store_trouble();
    receipt.forwards_dropped = forward_take_dropped();
    queue_tell(&receipt, text);
}

/* Each of these does what is due, and says in how many milliseconds there is more; or -1. */
static int catch_up(void)
{
    unsigned waits[] = {(unsigned)eventlog_flush(), (unsigned)forward_flush(),
                        (unsigned)refused_flush(), (unsigned)traffic_flush()};
    unsigned soonest = (unsigned)-1;

    for (size_t i = 0; i < COUNT(waits); i++)
        soonest = waits[i] < soonest ? waits[i] : soonest;
    return (int)soonest;
}

static void serve(int queue, bool gives_up)
{
    bool is_dismissed = false;

    for (int wait_ms; (wait_ms = catch_up()) >= 0 || !is_dismissed;) {
        if (poll(&(struct pollfd){queue, POLLIN, 0}, 1, wait_ms) <= 0)
            continue;
        AUTO(task_free) struct task task = {.policy = -1, .file = -1};

        if (!queue_peek(&task))
            return;
        carry_out(&task, gives_up);
        queue_pop();
        gives_up = false;
        is_dismissed = task.message.type == RECORDER_DISMISS;
    }
}

int main(void)
{
    AUTO(message_fds_close) struct message_fds fds = {0};
    struct recorder_start start;
    struct error error;

    /* It ends once the daemon has gone and the queue is empty, so that a crash loses nothing. */
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, 0);
    setpriority(PRIO_PROCESS, 0, NICENESS);
    umask(022);
    if (message_receive(LINK_FD, &start, sizeof(start), &fds) != sizeof(start) || fds.count < 2) {
        say(RECORDER_PROGRAM " is started by a daemon of the same version; restart the daemon");
        return STATUS_USAGE;
    }
    queue_open(fds.fd[0]);
    forward_open(start.to_journal, start.to_syslog);
    log_store_open(start.log_max_bytes, start.failures > 0);
    logfile_boot(); /* it reads the boot's id while it still may */
    if (lockdown(fds.count > 2 ? fds.fd[2] : -1, &error)) {
        say("%s", error.text);
        return STATUS_FAILED;
    }
    eventlog_take_held(fds.fd[1]);
    serve(fds.fd[0], start.failures >= FAILURES_MAX);
    return STATUS_OK;
}
