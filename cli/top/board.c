#include "cli/top/board.h"

#include <sys/param.h>
#include <time.h>

#include "base/tree.h"
#include "policies/standing.h"
#include "protocol/control.h"

static void drop_parts(struct watched *sandbox)
{
    ARRAY_EACH (part, &sandbox->parts)
        part->refusal->holders--;
    free(TAKE(sandbox->parts.at));
    sandbox->parts.count = 0;
}

static void watched_free(struct board *board, struct watched *sandbox)
{
    tree_remove(&board->by_id, sandbox, tree_by_id);
    drop_parts(sandbox);
    free(sandbox->name);
    free(sandbox->state);
    free(sandbox->secrets);
    free(sandbox);
}

static void refusal_free(struct board *board, struct refusal *refusal)
{
    tree_remove(&board->by_key, refusal, tree_by_name);
    free(refusal->key);
    free(refusal->destination);
    free(refusal->entry);
    free(refusal);
}

void board_free(struct board *board)
{
    ARRAY_EACH (sandbox, &board->sandboxes)
        watched_free(board, *sandbox);
    ARRAY_EACH (refusal, &board->refusals)
        refusal_free(board, *refusal);
    free(board->sandboxes.at);
    free(board->refusals.at);
    in_force_free(&board->policies);
}

struct watched *board_sandbox(const struct board *board, uint64_t id)
{
    return tree_find(&board->by_id, &id, tree_by_id);
}

struct refusal *board_refusal(const struct board *board, const char *key)
{
    return tree_find(&board->by_key, &key, tree_by_name);
}

void board_add_refusal(struct board *board, struct refusal *refusal)
{
    tree_add(&board->by_key, refusal, tree_by_name);
    ARRAY_ADD(&board->refusals, refusal);
}

static void add_rate(struct watched *sandbox, uint64_t sent, uint64_t elapsed_ns)
{
    double more = sent > sandbox->sent ? (double)(sent - sandbox->sent) : 0;

    memmove(sandbox->rates, sandbox->rates + 1, sizeof(sandbox->rates) - sizeof(*sandbox->rates));
    sandbox->rates[RATE_SAMPLES - 1] =
        more > 0 ? MAX((uint64_t)(more * NS_PER_S / (double)elapsed_ns), 1) : 0;
    sandbox->rate_count = MIN(sandbox->rate_count + 1, RATE_SAMPLES);
}

static void describe(struct watched *sandbox, json_object *item)
{
    const char *mode = json_get_text(item, "mode") ?: "", *note = json_get_text(item, "note");
    json_object *secrets = json_get(item, "secrets", json_type_array);

    spec_set(&sandbox->name, json_get_text(item, "name") ?: "");
    free(sandbox->state);
    sandbox->state = note ? xasprintf("%s,%s", mode, note) : xstrdup(mode);
    free(TAKE(sandbox->secrets));
    for (size_t i = 0; i < json_count(secrets); i++) {
        text_append(&sandbox->secrets, i ? "," : "");
        text_append(&sandbox->secrets, json_text(json_at(secrets, i)) ?: "");
    }
    sandbox->ruleset = json_get_id(item, "ruleset");
    sandbox->is_quarantined = strcmp(mode, "quarantined") == 0;
    sandbox->is_doubtful = note || strcmp(mode, "enforce") != 0;
    sandbox->restarts = json_get_flag(item, "restarts");
    sandbox->used = json_get_int(item, "used", 0);
    sandbox->limit = json_get_int(item, "limit", 0);
    sandbox->period_s = json_get_int(item, "period", 0);
    sandbox->has_ended = false;
}

static void take_sandbox(struct board *board, json_object *item, uint64_t now_ns)
{
    uint64_t id = json_get_id(item, "id"), sent = (uint64_t)json_get_int(item, "sent", 0);
    struct watched *sandbox = board_sandbox(board, id);

    if (!sandbox) {
        sandbox = xcalloc(1, sizeof(*sandbox));
        sandbox->id = id;
        tree_add(&board->by_id, sandbox, tree_by_id);
        ARRAY_ADD(&board->sandboxes, sandbox);
    }
    /* All that a new one has sent was sent since the last look, if there was one. */
    if (board->sampled_ns)
        add_rate(sandbox, sent, now_ns - board->sampled_ns);
    sandbox->sent = sent;
    describe(sandbox, item);
}

int board_refresh(struct board *board)
{
    struct spec asked = {.name = (char *)board->name, .labels = *board->labels};
    AUTO_JSON json_object *request = control_request_for("watch", &asked);
    AUTO_JSON json_object *reply = NULL;
    int64_t asked_at = time(NULL);
    int err = control_call(request, -1, &reply, &board->trouble);
    json_object *list = json_get(reply, "sandboxes", json_type_array);
    uint64_t now_ns = boot_ns();

    if (err)
        return err;
    board->trouble.text[0] = '\0';
    ARRAY_EACH (sandbox, &board->sandboxes)
        (*sandbox)->has_ended = true;
    for (size_t i = 0; i < json_count(list); i++)
        take_sandbox(board, json_at(list, i), now_ns);
    ARRAY_EACH (sandbox, &board->sandboxes)
        if ((*sandbox)->has_ended)
            drop_parts(*sandbox);
    board->sampled_ns = now_ns;
    board->asked_at = asked_at;
    return 0;
}

static uint64_t recently_sent(const struct watched *sandbox)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < RATE_SAMPLES; i++)
        sum += sandbox->rates[i];
    return sum;
}

static int compare_sandboxes(const void *left, const void *right)
{
    const struct watched *a = *(struct watched *const *)left, *b = *(struct watched *const *)right;
    uint64_t ours = recently_sent(a), theirs = recently_sent(b);

    return (ours < theirs) - (ours > theirs)
               ?: b->is_doubtful - a->is_doubtful ?: strverscmp(a->name, b->name);
}

void board_sort(struct board *board)
{
    if (board->sandboxes.count > 1)
        qsort(board->sandboxes.at, board->sandboxes.count, sizeof(void *), compare_sandboxes);
}

void board_clear(struct board *board, size_t kept_sandboxes, size_t kept_refusals)
{
    size_t count = 0;

    ARRAY_EACH (sandbox, &board->sandboxes) {
        if (count >= kept_sandboxes && (*sandbox)->has_ended)
            watched_free(board, *sandbox);
        else
            board->sandboxes.at[count++] = *sandbox;
    }
    board->sandboxes.count = count;
    count = 0;
    ARRAY_EACH (refusal, &board->refusals) {
        if (count >= kept_refusals && !(*refusal)->holders && !(*refusal)->is_muted)
            refusal_free(board, *refusal);
        else
            board->refusals.at[count++] = *refusal;
    }
    board->refusals.count = count;
}

bool board_shows_sandbox(const struct board *board, const struct watched *sandbox)
{
    return strcasestr(sandbox->name, board->filter) || strcasestr(sandbox->state, board->filter) ||
           strcasestr(sandbox->secrets ?: "", board->filter);
}

bool board_shows_part(const struct board *board, const struct watched *sandbox,
                      const struct part *part)
{
    return board_shows_sandbox(board, sandbox) ||
           strcasestr(part->refusal->destination, board->filter) ||
           strcasestr(reason_name(part->refusal->event.reason), board->filter);
}

void board_sum_up(struct board *board)
{
    ARRAY_EACH (each, &board->refusals) {
        struct refusal *refusal = *each;

        refusal->sandbox_count = refusal->denied_count = refusal->count = 0;
        refusal->first = NULL;
        refusal->is_undercounted = false;
    }
    ARRAY_EACH (sandbox, &board->sandboxes) {
        ARRAY_EACH (part, &(*sandbox)->parts) {
            struct refusal *refusal = part->refusal;

            if (!board_shows_part(board, *sandbox, part))
                continue;
            /* The first by name, or the cell would flicker between those that keep asking. */
            if (!refusal->first || strverscmp((*sandbox)->name, refusal->first->name) < 0)
                refusal->first = *sandbox;
            refusal->last = refusal->sandbox_count++ ? MAX(refusal->last, part->last) : part->last;
            refusal->denied_count += part->standing == STANDING_DENIED;
            refusal->count += part->count;
            refusal->is_undercounted |= (*sandbox)->has_skipped;
        }
    }
}
