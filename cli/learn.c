/*
 * `postern learn`: the narrowest policy for a sandbox's latest run.
 *
 * A flow's name is a guess: the one most recently answered for its address. Where the flow then
 * opened with the SNI or Host of a name that was looked up, that name replaces the guess.
 */
#include <inttypes.h>

#include "bpf/verdict.h"
#include "cli/cli.h"
#include "cli/history.h"
#include "cli/learn_used.h"
#include "policies/idle.h"
#include "policies/lessons.h"
#include "policies/suggest.h"

/* What is known of one TCP address and port. */
enum mark {
    MARK_BY_NAME = 1 << 0, /* a flow there needs a name rule, so its opening is checked */
    MARK_PRIVATE = 1 << 1,
    MARK_NAMED = 1 << 2,    /* an opening there gave a name that was looked up */
    MARK_NAMELESS = 1 << 3, /* an opening there gave no name that could be listed */
    MARK_REQUESTS = 1 << 4, /* its requests are listed in its place */
    MARK_BROKERED = 1 << 5, /* its requests tell which names it was for */
};

struct run {
    struct texts events;       /* packed */
    json_object *lookups;      /* a set of names */
    json_object *marks;        /* enum mark bits, by address and port */
    char id[LOGFILE_RUN_SIZE]; /* empty if its start is not on record */
    bool audited, is_full, by_requests;
    uint64_t dropped, unwritten;
};

static void run_free(struct run *run)
{
    texts_free(&run->events);
    json_object_put(run->lookups);
    json_object_put(run->marks);
}

/* Most of an event is room for its texts. So a stretch of zeros becomes one, and a count. */
static char *pack(const struct log_event *event)
{
    const char *from = (const char *)event, *end = from + sizeof(*event);
    char packed[2 * sizeof(*event)], *to = packed;

    while (from < end) {
        uint8_t zeros = 0;

        for (*to++ = *from; from < end && !*from && zeros < UINT8_MAX; from++)
            zeros++;
        if (zeros)
            *to++ = (char)zeros;
        else
            from++;
    }
    return memcpy(xcalloc((size_t)(to - packed), 1), packed, (size_t)(to - packed));
}

static struct log_event unpack(const char *packed)
{
    struct log_event event;

    memset(&event, 0, sizeof(event));
    for (size_t at = 0; at < sizeof(event); packed++) {
        if (*packed)
            ((char *)&event)[at++] = *packed;
        else
            at += (uint8_t)*++packed;
    }
    return event;
}

static void take_record(json_object *record, void *context)
{
    struct run *run = context;
    const char *start = json_get_text(record, "start");
    struct log_event event;

    if (start)
        text_copy(run->id, sizeof(run->id), json_get_text(record, "run"));
    if (run->id[0] && strcmp(run->id, json_get_text(record, "run")) != 0)
        return; /* the last words of the run before */
    run->audited |= start && strcmp(start, "audit") == 0;
    run->is_full |= json_get_flag(record, "full");
    run->dropped += (uint64_t)json_get_int(record, "dropped", 0);
    run->unwritten += (uint64_t)json_get_int(record, "unwritten", 0);
    if (!logfile_get_event(record, &event))
        return;
    run->audited |= event.verdict != EVENT_DENY;
    /* What no entry would have helped, or what the operator denied, is no part of the job. */
    if (event.verdict == EVENT_DENY && !json_get_text(record, "suggest"))
        return;
    ARRAY_ADD(&run->events, pack(&event));
    if (event.is_lookup)
        json_set_flag(run->lookups, event.name, true);
}

/* Adds `more` to the marks of an event's destination, and returns them all. */
static unsigned mark(struct run *run, const struct log_event *event, unsigned more)
{
    char address[ADDR_TEXT_SIZE];
    AUTO_FREE char *key = xasprintf("%s %u", addr_format(&event->addr, address), event->port);
    unsigned marks = (unsigned)json_get_int(run->marks, key, 0) | more;

    json_set_int(run->marks, key, marks);
    return marks;
}

static void note_destination(struct run *run, const struct log_event *event)
{
    if (event->protocol != PROTOCOL_TCP)
        return;
    if (event->method[0]) {
        mark(run, event, run->by_requests ? MARK_REQUESTS : MARK_NAMED | MARK_BROKERED);
        return;
    }
    if (!event->is_opening && event->name[0] && event->guard != GUARD_SPECIAL)
        mark(run, event, MARK_BY_NAME | (event->guard == GUARD_PRIVATE ? MARK_PRIVATE : 0));
    if (event->is_opening &&
        (reason_defeats_check(event->reason) || !suggest_takes_name(event->name)))
        mark(run, event, MARK_NAMELESS);
    else if (event->is_opening && json_get_flag(run->lookups, event->name))
        mark(run, event, MARK_NAMED);
}

static void learn_flow(struct run *run, struct log_event event, struct policy *policy)
{
    unsigned marks = event.protocol == PROTOCOL_TCP ? mark(run, &event, 0) : 0;
    struct entry entry;

    if (event.is_lookup || !event.protocol)
        return;
    if (event.method[0]) {
        bool is_exact = run->by_requests || event.verdict == EVENT_DENY;

        if (addr_guard(&event.addr) == GUARD_PRIVATE && !name_is_local(event.name))
            event.guard = GUARD_PRIVATE;
        if ((is_exact && suggest_for_request(&event, &entry)) || suggest_for_flow(&event, &entry))
            policy_add(policy, &entry.rule);
        return;
    }
    if (marks & (MARK_REQUESTS | MARK_BROKERED))
        return;
    /* Outside audit mode the flow itself passed, and so left no record beside its opening. */
    if (event.is_opening && event.verdict != EVENT_DENY &&
        (!(marks & MARK_BY_NAME) || reason_defeats_check(event.reason)))
        return;
    if (event.is_opening && !name_is_local(event.name) &&
        ((marks & MARK_PRIVATE) || addr_guard(&event.addr) == GUARD_PRIVATE))
        event.guard = GUARD_PRIVATE;
    if (!suggest_for_flow(&event, &entry))
        return;
    if (!event.is_opening && entry.rule.name) {
        if ((marks & MARK_NAMED) && !(marks & MARK_NAMELESS))
            return;
        entry.rule.unchecked |= (marks & MARK_NAMELESS) && port_is_web(event.port);
    }
    policy_add(policy, &entry.rule);
}

/* Port 53 always leads to the resolver, so an entry for it lets a name resolve
 * and opens nothing. */
static void learn_lookup(struct log_event event, const struct policy *contacted,
                         struct policy *policy)
{
    struct entry entry;

    if (!event.is_lookup || policy_match_name(contacted, event.name, 0, 0).found & FOUND_ALLOW)
        return;
    event.guard = event.guard == GUARD_PRIVATE ? GUARD_PRIVATE : GUARD_NONE;
    if (event.verdict != EVENT_DENY) { /* after a refusal, nobody knows which port was meant */
        event.protocol = PROTOCOL_UDP;
        event.port = 53;
    }
    if (event.name[0] && suggest_for_flow(&event, &entry))
        policy_add(policy, &entry.rule);
}

static bool is_same_but_for_flags(const struct rule *a, const struct rule *b)
{
    return a->name && b->name && strcmp(a->name, b->name) == 0 && a->port_min == b->port_min &&
           a->protocols == b->protocols && strcmp(a->path ?: "", b->path ?: "") == 0 &&
           !a->methods == !b->methods;
}

/* Merged, an entry may cover another, and a policy with both would be refused. */
static void print_entries(struct policy *policy)
{
    AUTO_POLICY struct policy merged = {0};
    char line[RULE_TEXT_SIZE];

    for (size_t i = 0; i < policy->count; i++) {
        struct rule *rule = &policy->rules[i];

        if (i + 1 < policy->count && is_same_but_for_flags(rule, rule + 1)) {
            rule[1].allow_private |= rule->allow_private;
            rule[1].unchecked |= rule->unchecked;
            rule[1].methods |= rule->methods;
        } else if (policy->uses_broker) {
            policy_add(&merged, rule);
        } else { /* none can be idle, and a long policy need not be held twice */
            puts(rule_format(rule, line));
        }
    }
    idle_drop(&merged);
    AUTO_FREE char *text = policy_format(&merged);

    fputs(text, stdout);
}

static void print_policy(struct run *run)
{
    AUTO_POLICY struct policy policy = {0};
    AUTO_POLICY struct policy only_asked = {0};

    ARRAY_EACH (packed, &run->events)
        note_destination(run, (struct log_event[]){unpack(*packed)});
    ARRAY_EACH (packed, &run->events)
        learn_flow(run, unpack(*packed), &policy);
    json_object_put(TAKE(run->lookups));
    json_object_put(TAKE(run->marks));
    policy_seal(&policy);
    AUTO_FREE char *remarks = lessons_apply(&policy);

    ARRAY_EACH (packed, &run->events)
        learn_lookup(unpack(*packed), &policy, &only_asked);
    policy_add_all(&policy, &only_asked);
    policy_seal(&policy);
    print_entries(&policy);
    fputs(remarks ? remarks : "", stdout);
}

static void print_warnings(const struct run *run, const char *name)
{
    if (!run->audited)
        say("warning: %s did not run in audit mode, so these entries are only what it was "
            "refused; run it with --audit or mode=audit for a whole policy",
            name);
    else if (run->events.count == 0)
        say("%s did not use the network, so the empty policy will do", name);
    if (run->unwritten)
        say("warning: %" PRIu64
            " events were dropped, so entries may be missing: " HISTORY_UNWRITTEN,
            run->unwritten);
    if (run->dropped > run->unwritten)
        say("warning: %" PRIu64 " events were dropped, so entries may be missing; raise "
            "events-per-second, or free the log's disk, and run it again",
            run->dropped - run->unwritten);
    if (run->is_full || !run->id[0])
        say("warning: the log holds only part of the run, so entries may be missing; raise "
            "log-max-bytes and run it again");
}

static int run_learn(int argc, char **argv)
{
    static const struct option options[] = {
        {"used", no_argument, NULL, 'u'}, {"requests", no_argument, NULL, 'r'}, {0}};
    AUTO(run_free)
    struct run run = {.lookups = json_new(), .marks = json_new()};
    AUTO_FREE char *name = NULL;
    bool only_used = false;

    for (int option; (option = cli_option(argc, argv, options, NULL)) != -1;)
        *(option == 'u' ? &only_used : &run.by_requests) = true;
    if (only_used && run.by_requests)
        return cli_usage("give --used or --requests");
    if (argc - optind != 1)
        return cli_usage("name one sandbox");

    int r = history_sync(NULL);

    if (r == 0)
        r = history_find(argv[optind], &name);
    if (r == -ENOENT)
        say("the log knows no sandbox '%s'; run one with --audit or mode=audit first",
            argv[optind]);
    if (r == 0 && only_used)
        return learn_used(name);
    if (r < 0 || history_read(PATH_RUNS, name, NULL, take_record, &run) < 0)
        return STATUS_FAILED;
    print_policy(&run);
    print_warnings(&run, name);
    return STATUS_OK;
}

const struct command command_learn = {
    .name = "learn",
    .summary = "Print the narrowest policy for what a sandbox did",
    .help = "Usage: postern learn NAME [--used | --requests]\n\n"
            "Prints the narrowest policy under which the latest run of NAME passes. Run the job\n"
            "in audit mode first, and only a job that you trust: all that it did is listed.\n\n"
            "  --used      for an enforced sandbox: what it used of its policy\n"
            "  --requests  paths and methods, for the hosts that went through the broker\n\n"
            "Example:\n"
            "  sudo postern run --audit --name build -- make\n"
            "  sudo postern learn build > build.txt\n",
    .run = run_learn,
};
