#include "daemon/sandbox/saving.h"

#include "daemon/children/recorder.h"
#include "daemon/report/info_files.h"
#include "daemon/sandbox/aborts.h"
#include "daemon/sandbox/kept.h"
#include "daemon/sandbox/meters.h"
#include "loader/maps.h"
#include "loader/received.h"
#include "loader/usage.h"

#define TURNS 60 /* one a second, each for its share of the sandboxes */

static struct event *timer;

static void keep_counts(uint64_t id, struct spec *spec, const struct rules *rules)
{
    /* After a failure this is tried again by itself. A damaged sandbox may have no kind. */
    if (spec->kind && meters_copy(id, spec))
        kept_store_counts(spec, rules ? rules->lasting : NULL);
}

/* `stored` stands for what the recorder was given last. */
static int send_traffic(enum recorder_type type, uint64_t id, const struct spec *spec,
                        const struct ruleset *ruleset, uint64_t *stored)
{
    struct rows rows = usage_rows(&postern.kernel, id, (uint32_t)spec->epoch, type == RECORDER_END);
    uint64_t sum = 0;
    int err = 0;

    ARRAY_ADD(&rows, (struct row){.amounts = kernel_tally(&postern.kernel, id).counts.traffic});
    ARRAY_EACH (row, &rows)
        sum += row->amounts.connections + row->amounts.sent + row->amounts.received;
    if (type == RECORDER_END || sum != *stored)
        err = recorder_send_bytes((struct recorder_message){type, .sandbox = id}, spec, ruleset,
                                  rows.at, rows.count * sizeof(*rows.at));
    free(rows.at);
    *stored = err ? *stored : sum;
    return err;
}

/* Where this fails, those bytes are counted as they are acknowledged. */
void saving_catch_up(struct sandbox *sandbox, uint64_t asked_ns)
{
    AUTO(namespaces_close) struct namespaces namespaces = {0};

    if (received_is_counted(asked_ns))
        return;
    aborts_find_namespaces(sandbox, &namespaces);
    for (size_t i = 0; i < namespaces.count && !received_is_counted(asked_ns); i++)
        (void)received_count(&postern.kernel, &sandbox->config, namespaces.at[i].fd, asked_ns);
}

int saving_store(struct sandbox *sandbox)
{
    keep_counts(sandbox->config.id, &sandbox->spec, sandbox->damage ? NULL : &sandbox->rules);
    /* The kernel keeps the rows, so copies of them need not pile up for a recorder that hangs. */
    if (recorder_counts()->trouble == -ETIMEDOUT)
        return -ETIMEDOUT;
    return send_traffic(RECORDER_TRAFFIC, sandbox->config.id, &sandbox->spec, NULL,
                        &sandbox->recording.traffic_stored);
}

void saving_close(uint64_t id, struct spec *spec, const struct rules *rules)
{
    keep_counts(id, spec, rules);
    int err = send_traffic(RECORDER_END, id, spec, rules ? rules->ruleset : NULL, &(uint64_t){0});

    if (err)
        say("%s: its traffic is lost: %s", spec->name, strerror(-err));
    info_remove(spec);
}

static void on_turn(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    static unsigned turn;
    struct sandbox *sandbox;

    turn = (turn + 1) % TURNS;
    info_prune();
    TAILQ_FOREACH (sandbox, &sandboxes, link)
        if (sandbox->slot % TURNS == turn)
            (void)saving_store(sandbox);
    if (sandbox_count > 0)
        daemon_after(&timer, NS_PER_S, on_turn, NULL);
}

void saving_resume(void)
{
    if (!timer || !evtimer_pending(timer, NULL))
        daemon_after(&timer, NS_PER_S, on_turn, NULL);
}

static bool is_stale_meter(const void *raw_key, void *arg UNUSED)
{
    const struct number_key *key = raw_key;

    return !sandbox_by_id((uint64_t)key->high << 32 | key->low);
}

static bool is_stale_row(const void *key, void *arg UNUSED)
{
    return !sandbox_by_id(((const struct row_key *)key)->sandbox);
}

/* The keys come sorted, so the last answer serves the next. */
static bool is_of_stale_epoch(const void *key, void *arg UNUSED)
{
    static uint32_t last_found;
    uint32_t epoch = ((const struct number_key *)key)->high;

    for (const struct sandbox *each = TAILQ_FIRST(&sandboxes); each && last_found != epoch;
         each = TAILQ_NEXT(each, link))
        last_found = each->spec.epoch == epoch ? epoch : last_found;
    return last_found != epoch;
}

/* It first deletes what a crash left behind. */
void saving_start(void)
{
    kernel_prune(postern.kernel.meters, sizeof(struct number_key), is_stale_meter, NULL);
    kernel_prune(postern.kernel.rows, sizeof(struct row_key), is_stale_row, NULL);
    usage_prune_running_counts(&postern.kernel);
    kernel_prune(postern.kernel.row_numbers, sizeof(struct number_key), is_of_stale_epoch, NULL);
    kernel_prune(postern.kernel.broker_notes, sizeof(struct number_key), is_of_stale_epoch, NULL);
    on_turn(-1, 0, NULL);
}
