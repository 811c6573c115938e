#include "daemon/report/metrics.h"

#include "daemon/children/recorder.h"
#include "daemon/children/resolver.h"
#include "loader/maps.h"
#include "protocol/compiled.h"
#include "protocol/metrics.h"

static void gather(uint64_t words[METRICS_WORDS])
{
    struct metrics all = {.sandboxes_limit = postern.config.dns.max_sandboxes,
                          .aborted = aborts_total(),
                          .resolver_restarts = resolver_restarts(),
                          .recorder_restarts = recorder_counts()->restarts,
                          .events_dropped = recorder_counts()->events_dropped,
                          .forwards_dropped = recorder_counts()->forwards_dropped,
                          .kernel = kernel_totals(&postern.kernel),
                          .dns = *postern.counters};
    const struct sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &sandboxes, link) {
        if (sandbox->damage)
            all.damaged++;
        else if (sandbox->is_quarantined)
            all.quarantined++;
        else if (ruleset_has(sandbox->rules.ruleset, TRAIT_UNRESTRICTED))
            all.unrestricted++;
        else if (ruleset_has(sandbox->rules.ruleset, TRAIT_AUDIT))
            all.audited++;
        else
            all.enforced++;
    }
    memcpy(words, &all, sizeof(all));
}

void metrics_describe(json_object *reply)
{
    json_object *list = json_set(reply, "counters", json_new_array());
    uint64_t words[METRICS_WORDS];

    gather(words);
    for (size_t i = 0; i < COUNT(words); i++)
        json_push(list, must(json_object_new_uint64(words[i])));
}

/* The text comes back with the receipt. */
static void on_file_due(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    static struct event *timer;
    uint64_t words[METRICS_WORDS];

    gather(words);
    if (recorder_counts()->trouble != -ETIMEDOUT)
        (void)recorder_send_bytes((struct recorder_message){.type = RECORDER_METRICS}, NULL, NULL,
                                  words, sizeof(words));
    daemon_after(&timer, postern.config.metrics_interval_seconds * NS_PER_S, on_file_due, NULL);
}

void metrics_start(void)
{
    if (postern.config.metrics_file)
        on_file_due(-1, 0, NULL);
}
