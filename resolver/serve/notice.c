/*
 * One getaddrinfo() asks for several types of one name, and for the name with each search suffix,
 * before or after the plain name. So a refusal is held for a moment. It merges with others of its
 * name, and is dropped if the same sandbox asks, within that moment, for a name that it extends.
 * A name that merely looks like a search try, such as api.example.com.evil.test, is still logged.
 *
 * Other failures are held likewise, and dropped if the client goes on to get an address: clients
 * ask for much that they can do without.
 */
#include "resolver/serve/notice.h"

#include <sys/param.h>
#include <sys/timerfd.h>

#include "resolver/to_daemon.h"

#define MOMENT_NS (500 * NS_PER_MS)
#define NOTICES_MAX 32 /* for each sandbox */
#define DELAYS_MAX 10  /* moments for which a failure waits for a look-up that is under way */

struct notice {
    TAILQ_ENTRY(notice) of_sandbox, of_all;
    struct sandbox *sandbox;
    uint64_t due_ns;
    uint64_t types; /* that have been asked for, a bit for each */
    enum reason reason;
    bool is_held;
    uint8_t delays_left;
    size_t len;
    char name[];
};

static TAILQ_HEAD(, notice) notices = TAILQ_HEAD_INITIALIZER(notices);
/*
 * Some notice is due for as long as sandboxes are busy. With a timer of the loop's, the kernel
 * would set and cancel a timeout at every wait for a query.
 */
static int timer = -1;

/* It also takes back an expiry, so the timer is never read. With 0 it stops. */
static void set_timer(uint64_t due_ns)
{
    struct itimerspec when = {.it_value = {(time_t)(due_ns / NS_PER_S), (long)(due_ns % NS_PER_S)}};

    timerfd_settime(timer, TFD_TIMER_ABSTIME, &when, NULL);
}

/* `message` needs only its event, without the name. */
static void send_event(struct sandbox *sandbox, struct link_message *message, const char *name)
{
    /* Failures that are not the policy's must not crowd out its refusals. */
    struct quota *quota =
        message->event.verdict == EVENT_FAIL ? &sandbox->failures : &sandbox->events;

    message->type = LINK_EVENT;
    message->sandbox = sandbox->id;
    message->event.is_lookup = true;
    text_copy(message->event.name, sizeof(message->event.name), name);
    if (!quota_take(quota, sandbox->events_per_second, NS_PER_S) || !to_daemon_try(message))
        TALLY(sandbox->counters, events_dropped, 1);
}

static void send_verdict(struct sandbox *sandbox, const char *name, enum event_verdict verdict,
                         enum reason reason)
{
    struct link_message message = {.event = {.verdict = verdict, .reason = reason}};

    send_event(sandbox, &message, name);
}

static bool is_refusal(const struct notice *notice)
{
    return notice->reason == REASON_NAME_NOT_LISTED || reason_is_final(notice->reason);
}

static void hold(struct notice *notice, bool is_held)
{
    if (is_refusal(notice))
        TALLY(notice->sandbox->counters, lookups_refused, is_held - notice->is_held);
    notice->is_held = is_held;
}

static void release(struct notice *notice)
{
    if (notice->is_held)
        send_verdict(notice->sandbox, notice->name, is_refusal(notice) ? EVENT_DENY : EVENT_FAIL,
                     notice->reason);
    notice->is_held = false;
}

static void retire(struct notice *notice)
{
    release(notice);
    TAILQ_REMOVE(&notice->sandbox->notices, notice, of_sandbox);
    TAILQ_REMOVE(&notices, notice, of_all);
    notice->sandbox->notice_count--;
    free(notice);
}

static void retire_due(int fd, short what, void *context)
{
    struct notice *oldest;

    (void)fd, (void)what, (void)context;
    resolver_tick();
    while ((oldest = TAILQ_FIRST(&notices)) && oldest->due_ns <= resolver.now_ns) {
        if (!oldest->is_held || LIST_EMPTY(&oldest->sandbox->pending) || oldest->delays_left == 0) {
            retire(oldest);
            continue;
        }
        oldest->delays_left--;
        oldest->due_ns = resolver.now_ns + MOMENT_NS;
        TAILQ_REMOVE(&notices, oldest, of_all);
        TAILQ_INSERT_TAIL(&notices, oldest, of_all);
    }
    set_timer(oldest ? oldest->due_ns + NS_PER_MS : 0);
}

int notice_start(struct error *error)
{
    timer = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC);
    if (timer < 0)
        return fail_errno(error, -errno, "cannot make a timer");
    resolver_watch(timer, retire_due, NULL);
    return 0;
}

static struct notice *remember(struct sandbox *sandbox, const char *name, enum reason reason)
{
    size_t len = strlen(name);
    struct notice *notice = must(malloc(sizeof(*notice) + len + 1));

    *notice = (struct notice){
        .sandbox = sandbox, .due_ns = resolver.now_ns + MOMENT_NS, .reason = reason, .len = len};
    memcpy(notice->name, name, len + 1);
    if (sandbox->notice_count == NOTICES_MAX)
        retire(TAILQ_FIRST(&sandbox->notices));
    if (TAILQ_EMPTY(&notices))
        set_timer(notice->due_ns);
    TAILQ_INSERT_TAIL(&sandbox->notices, notice, of_sandbox);
    TAILQ_INSERT_TAIL(&notices, notice, of_all);
    sandbox->notice_count++;
    return notice;
}

/* With `name` NULL, any name will do. */
static struct notice *find_latest(struct sandbox *sandbox, const char *name, enum reason reason)
{
    struct notice *notice, *latest = NULL;

    TAILQ_FOREACH (notice, &sandbox->notices, of_sandbox)
        if (notice->reason == reason && (!name || strcmp(notice->name, name) == 0))
            latest = notice;
    return latest;
}

/* Returns a new notice, or NULL if this is one more type of the same look-up. */
static struct notice *merge(struct sandbox *sandbox, const char *name, uint16_t type,
                            enum reason reason)
{
    uint64_t bit = 1ULL << (type % 61); /* distinct for A, AAAA, SRV, SVCB and HTTPS */
    struct notice *notice = find_latest(sandbox, name, reason);

    if (notice && !(notice->types & bit)) {
        notice->types |= bit;
        return NULL;
    }
    notice = remember(sandbox, name, reason);
    notice->types = bit;
    return notice;
}

static bool extends(const char *name, const char *start, size_t start_len)
{
    return strncmp(name, start, start_len) == 0 && name[start_len] == '.';
}

static bool follows_plain_name(const struct sandbox *sandbox, const char *name)
{
    const struct notice *notice;

    TAILQ_FOREACH (notice, &sandbox->notices, of_sandbox)
        if (extends(name, notice->name, notice->len))
            return true;
    return false;
}

static bool is_reverse(const char *name)
{
    return text_ends_with(name, ".in-addr.arpa") || text_ends_with(name, ".ip6.arpa");
}

/* _http._tcp.example.com is about example.com. */
static const char *skip_service(const char *name)
{
    while (name[0] == '_' && strchr(name, '.'))
        name = strchr(name, '.') + 1;
    return name;
}

void notice_asked(struct sandbox *sandbox, const char *name)
{
    struct notice *notice;

    TAILQ_FOREACH (notice, &sandbox->notices, of_sandbox)
        if (notice->is_held && extends(notice->name, name, strlen(name)))
            hold(notice, false);
}

/* The client may go on to its search list. */
static void note_unanswered(struct sandbox *sandbox, const char *name)
{
    struct notice *known = find_latest(sandbox, name, REASON_NOT_LISTED);

    if (known)
        retire(known);
    remember(sandbox, name, REASON_NOT_LISTED);
}

static uint32_t found_for(const struct sandbox *sandbox, const char *name)
{
    return name_is_plain(name) ? policy_match_name(&sandbox->policy, name, 0, 0).found : 0;
}

/* Browsers ask for these beside each address, and never need them. */
static bool is_optional(uint16_t type)
{
    return type == LDNS_RR_TYPE_HTTPS || type == LDNS_RR_TYPE_SVCB;
}

static void hold_new(struct sandbox *sandbox, const char *name, uint16_t type, enum reason reason,
                     uint8_t delays)
{
    struct notice *notice =
        follows_plain_name(sandbox, name) ? NULL : merge(sandbox, name, type, reason);

    if (notice) {
        notice->delays_left = delays;
        hold(notice, true);
    }
}

void notice_refusal(struct sandbox *sandbox, const char *name, uint16_t type, enum reason reason)
{
    const char *host = reason_is_final(reason) ? name : skip_service(name);

    if (!*host || is_reverse(host))
        return;
    notice_asked(sandbox, host);
    if (host == name || !(found_for(sandbox, host) & FOUND_ALLOW)) {
        hold_new(sandbox, host, type, reason, 0);
        return;
    }
    if (!is_optional(type))
        hold_new(sandbox, name, type, reason, DELAYS_MAX);
    note_unanswered(sandbox, host);
}

void notice_failure(struct sandbox *sandbox, const char *name, uint16_t type, enum reason reason)
{
    if (!is_optional(type) && !is_reverse(name))
        hold_new(sandbox, name, type, reason, DELAYS_MAX);
    note_unanswered(sandbox, name);
}

/* Whether one getaddrinfo() may have tried both: "db.a.test" and "db.b.test" for a listed "db". */
static bool are_one_search(const struct sandbox *sandbox, const char *failed, const char *found)
{
    char label[LABEL_LEN_MAX + 1];
    size_t len = strcspn(found, ".");

    text_copy(label, MIN(len + 1, sizeof(label)), found);
    return strcmp(failed, found) == 0 || extends(found, failed, strlen(failed)) ||
           (extends(failed, label, len) &&
            (found_for(sandbox, label) & (FOUND_ALLOW | FOUND_ANY | FOUND_AUDIT)));
}

static void note_address(struct sandbox *sandbox, const char *name)
{
    struct notice *notice;

    TAILQ_FOREACH (notice, &sandbox->notices, of_sandbox) {
        const char *host =
            notice->is_held && !reason_is_final(notice->reason) ? skip_service(notice->name) : NULL;

        if (host && (host != notice->name ? strcmp(host, name) == 0
                                          : notice->reason == REASON_NO_ADDRESS &&
                                                are_one_search(sandbox, host, name)))
            hold(notice, false);
    }
}

/* Most names lack most types, and many lack one family. */
static bool is_lacking(struct sandbox *sandbox, const char *name, const struct answer *answer)
{
    bool is_gone = answer->rcode == LDNS_RCODE_NXDOMAIN;
    bool is_needed = answer->type == LDNS_RR_TYPE_A || answer->type == LDNS_RR_TYPE_AAAA ||
                     answer->type == LDNS_RR_TYPE_SRV;

    if (is_gone && answer->type == LDNS_RR_TYPE_A)
        return true;
    return (is_gone || is_needed) && !table_knows(sandbox->table, name) &&
           !find_latest(sandbox, name, REASON_PRIVATE_ADDRESS);
}

void notice_answer(struct sandbox *sandbox, const struct ruling *ruling,
                   const struct answer *answer)
{
    const char *name = ruling->name;

    if (!answer->data_count && !(answer->type == LDNS_RR_TYPE_CNAME && answer->chain_count)) {
        if (is_lacking(sandbox, name, answer))
            notice_failure(sandbox, name, answer->type, REASON_NO_ADDRESS);
        else
            note_unanswered(sandbox, name);
        return;
    }
    if (answer_address_count(answer) > 0)
        note_address(sandbox, name);
    if ((ruling->found & FOUND_AUDIT) && !is_reverse(name) &&
        merge(sandbox, name, answer->type, ruling->reason))
        send_verdict(sandbox, name, reason_passes(ruling->reason) ? EVENT_USE : EVENT_AUDIT,
                     ruling->reason);
}

void notice_address(struct sandbox *sandbox, const char *name, const struct addr *addr,
                    struct address_ruling ruling)
{
    struct link_message message = {.event = {
                                       .verdict = ruling.may_answer ? EVENT_AUDIT : EVENT_DENY,
                                       .reason = ruling.reason,
                                       .guard = ruling.guard,
                                       .has_addr = true,
                                       .addr = *addr,
                                   }};

    TALLY(sandbox->counters, lookups_refused, !ruling.may_answer);
    send_event(sandbox, &message, name);
    /* The name has an address, though it got no grant. */
    if (!find_latest(sandbox, name, REASON_PRIVATE_ADDRESS))
        remember(sandbox, name, REASON_PRIVATE_ADDRESS);
}

void notice_limit(struct sandbox *sandbox, const char *name, enum reason reason)
{
    if (find_latest(sandbox, NULL, reason))
        return;
    remember(sandbox, "", reason);
    TALLY(sandbox->counters, lookups_refused, 1);
    send_verdict(sandbox, name, EVENT_DENY, reason);
}

void notice_flush(void)
{
    struct notice *notice;

    TAILQ_FOREACH (notice, &notices, of_all)
        release(notice);
}

void notice_finish(struct sandbox *sandbox)
{
    while (!TAILQ_EMPTY(&sandbox->notices))
        retire(TAILQ_FIRST(&sandbox->notices));
}
