/*
 * A sandbox chooses what it is refused, and may make up names without end. So each has its share of
 * the rows, and can push out none but its own.
 */
#include "cli/top/rows.h"

#include <sys/param.h>
#include <time.h>

#include "policies/entry.h"
#include "policies/standing.h"
#include "protocol/logfile.h"
#include "protocol/words.h"

#define PARTS_MAX 32
/* With so many rows, a sandbox gets a new one only if it has fewer than CROWDED_PARTS_MAX. */
#define CROWDED_ROWS 1024
#define CROWDED_PARTS_MAX 2
#define STALE_S 60     /* after which a row gives way to a newer one of its sandbox */
#define UNJUDGED_S 600 /* for which one stands that no policy decides */

/* The recorder reads a sandbox's bytes, so what it suggests may allow one host and no more. */
static bool is_fit_to_offer(const char *text)
{
    char normal[RULE_TEXT_SIZE];
    struct entry entry;
    const struct rule *rule = &entry.rule;

    if (!text || entry_parse(text, strlen(text), &entry, &(struct error){""}))
        return false;
    return !rule->deny && strcmp(rule_format(rule, normal), text) == 0 &&
           (rule->kind == RULE_NAME || (rule->kind == RULE_ADDRESS && rule->prefix_bits == 128 &&
                                        !addr_is_metadata(&rule->addr)));
}

static void remove_part(struct watched *sandbox, struct part *part)
{
    part->refusal->holders--;
    *part = sandbox->parts.at[--sandbox->parts.count];
}

void rows_drop_part(struct watched *sandbox, const struct refusal *refusal)
{
    for (size_t i = sandbox->parts.count; i-- > 0;)
        if (sandbox->parts.at[i].refusal == refusal)
            remove_part(sandbox, &sandbox->parts.at[i]);
}

static bool make_room(const struct board *board, struct watched *sandbox, bool is_new_row,
                      int64_t time)
{
    size_t most = is_new_row && board->refusals.count >= CROWDED_ROWS
                      ? CROWDED_PARTS_MAX
                      : MAX(PARTS_MAX, CROWDED_ROWS / board->sandboxes.count);
    struct part *oldest = NULL;
    size_t count = 0;

    ARRAY_EACH (part, &sandbox->parts) {
        if (part->refusal->is_muted)
            continue;
        count++;
        oldest = !oldest || part->last < oldest->last ? part : oldest;
    }
    if (count < most)
        return true;
    if (!oldest || oldest->last + STALE_S > time) {
        sandbox->crowded_at = time;
        return false;
    }
    remove_part(sandbox, oldest);
    return true;
}

static struct refusal *add_row(struct board *board, json_object *record, const char *key,
                               const char *destination)
{
    struct refusal *refusal = xcalloc(1, sizeof(*refusal));
    const char *entry = json_get_text(record, "suggest");

    *refusal = (struct refusal){.key = xstrdup(key),
                                .destination = text_show(destination, strlen(destination)),
                                .entry = is_fit_to_offer(entry) ? xstrdup(entry) : NULL,
                                .advice = words_of_advice(record)};
    board_add_refusal(board, refusal);
    return refusal;
}

/* A refusal from after the daemon was asked may be under a newer policy than the one known here. */
static void judge(struct board *board, const struct watched *sandbox, const struct log_event *event,
                  struct part *part)
{
    if (part->judged == sandbox->ruleset || board->policies.fetches >= board->fetches_max)
        return;
    const struct policy *policy = in_force_get(&board->policies, sandbox->id, sandbox->ruleset);
    enum standing standing = policy ? standing_of(policy, event) : STANDING_REFUSED;

    if (!policy ||
        (standing == STANDING_ALLOWED && part->last >= board->asked_at && part->last <= time(NULL)))
        return;
    part->judged = sandbox->ruleset;
    part->standing = standing;
}

static bool has_lapsed(const struct watched *sandbox, const struct log_event *event,
                       const struct part *part)
{
    int64_t now = time(NULL);

    if (event->reason == REASON_UPLOAD_LIMIT)
        return sandbox->used <= sandbox->limit && part->last + STALE_S < now;
    return part->standing == STANDING_ALLOWED ||
           (part->standing == STANDING_UNJUDGED && part->last + UNJUDGED_S < now);
}

void rows_take(struct board *board, struct watched *sandbox, json_object *record)
{
    int64_t time = logfile_seconds(json_get_text(record, "time"));
    struct log_event event;

    /* A quarantine shows in its sandbox's mode, and would only bury the other rows. */
    if (!logfile_get_event(record, &event) || event.verdict != EVENT_DENY ||
        event.reason == REASON_QUARANTINED)
        return;
    if (event.name[0]) /* one name has many addresses */
        json_object_object_del(record, "address");
    AUTO_FREE char *destination = words_for_destination(record);
    const char *entry = json_get_text(record, "suggest");
    AUTO_FREE char *key =
        entry ? xstrdup(entry) : xasprintf("%s %s", reason_name(event.reason), destination);
    struct refusal *refusal = board_refusal(board, key);

    ARRAY_EACH (known, &sandbox->parts) {
        if (known->refusal == refusal) {
            known->count++;
            known->last = MAX(known->last, time);
            return;
        }
    }
    struct part part = {.count = 1, .last = time, .standing = STANDING_REFUSED};

    /* First, or those that have been allowed since would use up the sandbox's rows. */
    judge(board, sandbox, &event, &part);
    if (has_lapsed(sandbox, &event, &part) ||
        ((!refusal || !refusal->is_muted) && !make_room(board, sandbox, !refusal, time)))
        return;
    if (!refusal)
        (refusal = add_row(board, record, key, destination))->event = event;
    refusal->holders++;
    part.refusal = refusal;
    ARRAY_ADD(&sandbox->parts, part);
}

void rows_judge(struct board *board)
{
    ARRAY_EACH (each, &board->sandboxes) {
        struct watched *sandbox = *each;

        for (size_t i = sandbox->parts.count; i-- > 0;) {
            struct part *part = &sandbox->parts.at[i];

            judge(board, sandbox, &part->refusal->event, part);
            if (has_lapsed(sandbox, &part->refusal->event, part))
                remove_part(sandbox, part);
        }
    }
}
