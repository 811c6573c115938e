/* Not by syslog() or sd_journal_send(): they wait for a reader that has stalled, and the log would
 * wait with them. Nor do they tell what they have dropped. */
#include "recorder/forward.h"

#include <ctype.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>

#include "protocol/words.h"

#define JOURNAL_SOCKET "/run/systemd/journal/socket"
#define SYSLOG_SOCKET "/dev/log"
/* Requests fill only its first quarter and events its first half, so that changes find room. */
#define QUEUE_BYTES_MAX (2U << 20)
#define SYSLOG_BYTES_MAX 8000 /* rsyslog cuts a longer one, which then is no JSON */
#define BUSY_RETRY_MS 20
#define ABSENT_RETRY_MS 1000

static const struct {
    const char *name;
    int level;
    unsigned share; /* one part in this many of the queue */
} types[] = {[FORWARD_EVENT] = {"event", LOG_WARNING, 2},
             [FORWARD_CHANGE] = {"change", LOG_NOTICE, 1},
             [FORWARD_TRAFFIC] = {"traffic", LOG_INFO, 1},
             [FORWARD_REQUEST] = {"request", LOG_INFO, 4}};

struct unsent {
    STAILQ_ENTRY(unsent) link;
    char *text;
};

static STAILQ_HEAD(, unsent) queue = STAILQ_HEAD_INITIALIZER(queue);
static size_t queue_bytes;
static uint64_t dropped;
static int sender = -1;
static bool is_to_journal;

static char *summarise(enum forward_type type, json_object *record)
{
    const char *name = json_get_text(record, "sandbox");
    AUTO_FREE char *destination = words_for_destination(record);

    if (type == FORWARD_CHANGE)
        return xasprintf("%s: %s", name, json_get_text(record, "change"));
    if (type == FORWARD_TRAFFIC)
        return xasprintf("%s: has sent %lld bytes", name,
                         (long long)json_get_int(record, "sent_bytes", 0));
    if (json_get_int(record, "dropped", 0))
        return xasprintf("%s: %lld %ss were dropped", name,
                         (long long)json_get_int(record, "dropped", 0), types[type].name);
    if (type == FORWARD_REQUEST)
        return xasprintf("%s: %s: %d", name, destination, (int)json_get_int(record, "status", 0));
    return xasprintf("%s: %s %s: %s", name, json_get_text(record, "verdict"), destination,
                     json_get_text(record, "reason"));
}

/* A line end in a value would start a field of the sandbox's choosing. */
static void add_field(char **message, const char *prefix, const char *key, const char *value)
{
    AUTO_FREE char *shown = text_show(value, strlen(value));
    AUTO_FREE char *field = xasprintf("%s%s=%s\n", prefix, key, shown);

    for (char *c = field; *c != '='; c++)
        *c = (char)toupper(*c);
    text_append(message, field);
}

static char *for_journal(enum forward_type type, json_object *record)
{
    AUTO_FREE char *summary = summarise(type, record);
    char *message = xasprintf("SYSLOG_IDENTIFIER=postern\nPRIORITY=%d\nPOSTERN_TYPE=%s\n",
                              types[type].level, types[type].name);

    add_field(&message, "", "message", summary);
    json_object_object_foreach (record, key, value)
        add_field(&message, "POSTERN_", key, json_text(value) ?: json_line(value));
    return message;
}

static bool halve(json_object *list)
{
    size_t count = json_count(list);

    return count > 0 && json_object_array_del_idx(list, count / 2, count - count / 2) == 0;
}

/* "@cee:" is what rsyslog and syslog-ng know JSON by. */
static char *for_syslog(enum forward_type type, json_object *record)
{
    AUTO_JSON json_object *copy = NULL;

    json_object_deep_copy(record, &copy, NULL);
    json_set_text(must(copy), "type", types[type].name);
    while (strlen(json_line(copy)) > SYSLOG_BYTES_MAX &&
           (halve(json_get(copy, "added", json_type_array)) ||
            halve(json_get(copy, "removed", json_type_array))))
        continue;
    if (strlen(json_line(copy)) > SYSLOG_BYTES_MAX)
        json_object_object_del(copy, "labels");
    return xasprintf("<%d>postern[%d]: @cee: %s", LOG_DAEMON | types[type].level, getpid(),
                     json_line(copy));
}

void forward_open(bool to_journal, bool to_syslog)
{
    is_to_journal = to_journal;
    if (to_journal || to_syslog)
        sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

void forward(enum forward_type type, json_object *record)
{
    if (sender < 0)
        return;
    if (queue_bytes > QUEUE_BYTES_MAX / types[type].share) {
        dropped++;
        return;
    }
    struct unsent *unsent = xcalloc(1, sizeof(*unsent));

    unsent->text = (is_to_journal ? for_journal : for_syslog)(type, record);
    queue_bytes += strlen(unsent->text);
    STAILQ_INSERT_TAIL(&queue, unsent, link);
}

/* The socket is not connected, so a reader that has restarted is found again. */
int forward_flush(void)
{
    static const struct sockaddr_un readers[] = {{AF_UNIX, SYSLOG_SOCKET},
                                                 {AF_UNIX, JOURNAL_SOCKET}};

    for (struct unsent *first; (first = STAILQ_FIRST(&queue));) {
        ssize_t sent = sendto(sender, first->text, strlen(first->text), MSG_NOSIGNAL,
                              (const struct sockaddr *)&readers[is_to_journal], sizeof(*readers));

        if (sent < 0 && errno != EMSGSIZE)
            return errno == EAGAIN ? BUSY_RETRY_MS : ABSENT_RETRY_MS;
        dropped += sent < 0;
        queue_bytes -= strlen(first->text);
        STAILQ_REMOVE_HEAD(&queue, link);
        free(first->text);
        free(first);
    }
    return -1;
}

uint64_t forward_take_dropped(void)
{
    uint64_t count = dropped;

    dropped = 0;
    return count;
}
