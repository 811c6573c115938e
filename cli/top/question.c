#include "cli/top/question.h"

#include <sys/param.h>

#include "cli/top/rows.h"
#include "policies/entry.h"
#include "policies/standing.h"
#include "protocol/control.h"

#define MINUTES_S 600
#define INDENT 2
#define FOOT_LINES 5

static const char *const lifetimes[LIFETIME_COUNT] = {"ten minutes", "the sandbox's life",
                                                      "kept through restarts"};

void question_close(struct question *question)
{
    ARRAY_EACH (candidate, &question->candidates)
        free(candidate->name);
    free(question->candidates.at);
    free(question->entry);
    free(question->key);
    *question = (struct question){0};
}

static void add_candidate(struct question *question, const struct watched *sandbox)
{
    ARRAY_ADD(&question->candidates,
              (struct candidate){sandbox->id, xstrdup(sandbox->name), sandbox->restarts, false});
    question->is_open = true;
}

static int compare_candidates(const void *a, const void *b)
{
    return strverscmp(((const struct candidate *)a)->name, ((const struct candidate *)b)->name);
}

static void add_holders(struct question *question, const struct board *board,
                        const struct refusal *refusal, bool approves)
{
    ARRAY_EACH (sandbox, &board->sandboxes)
        ARRAY_EACH (part, &(*sandbox)->parts)
            if (part->refusal == refusal && board_shows_part(board, *sandbox, part) &&
                !(*sandbox)->is_quarantined && !(approves && part->standing == STANDING_DENIED))
                add_candidate(question, *sandbox);
    if (question->candidates.count > 1)
        qsort(question->candidates.at, question->candidates.count, sizeof(struct candidate),
              compare_candidates);
}

void question_approve(struct question *question, const struct board *board,
                      const struct refusal *refusal, struct error *answer)
{
    if (refusal->entry)
        add_holders(question, board, refusal, true);
    if (question->is_open) {
        question->entry = xstrdup(refusal->entry);
        question->key = xstrdup(refusal->key);
    } else if (refusal->sandbox_count == 0) {
        fail(answer, 0, "That refusal no longer stands.");
    } else {
        fail(answer, 0, "That cannot be approved: %s.",
             !refusal->entry         ? refusal->advice
             : refusal->denied_count ? "a ! entry denies it"
                                     : "its sandboxes are in quarantine");
    }
}

void question_quarantine(struct question *question, const struct board *board,
                         const struct watched *sandbox, const struct refusal *refusal,
                         struct error *answer)
{
    if (!sandbox)
        add_holders(question, board, refusal, false);
    else if (!sandbox->has_ended && !sandbox->is_quarantined)
        add_candidate(question, sandbox);
    if (!question->is_open)
        fail(answer, 0,
             "Ended, or in quarantine already; `postern quarantine NAME --undo` lifts that.");
}

/* In columns, and whole: one that does not fit is not shown, and so is not asked about. */
static void draw_candidates(struct question *question, struct page *page)
{
    size_t count = question->candidates.count, width = 0;

    ARRAY_EACH (candidate, &question->candidates)
        width = MAX(width, strlen(candidate->name) + strlen("> [x] "));
    size_t columns = MAX(page->width / (width + 1), 1);

    for (question->shown = 0; question->shown < count;) {
        size_t before = page->lines.count, end = MIN(question->shown + columns, count);
        AUTO_FREE char *line = NULL;

        for (size_t i = question->shown; i < end; i++) {
            const struct candidate *candidate = &question->candidates.at[i];
            AUTO_FREE char *cell =
                xasprintf("%c [%c] %-*s", count > 1 && i == question->at ? '>' : ' ',
                          candidate->is_left_out ? ' ' : 'x',
                          i + 1 < end ? (int)(width + 1 - strlen("> [x] ")) : 0, candidate->name);

            text_append(&line, cell);
        }
        page_wrap(page, TONE_PLAIN, 0, line);
        if (page->lines.count + FOOT_LINES > page->height) {
            page_fill(page, before);
            break;
        }
        question->shown = end;
    }
    if (question->shown == 0)
        page_add(page, TONE_ALARM, "  The window is too small to show them.");
    else if (question->shown < count)
        page_add(page, TONE_FAINT, "  %zu more have no room here, and are left as they are.",
                 count - question->shown);
}

static void draw_approval(struct question *question, struct page *page)
{
    AUTO_FREE char *choices = NULL;
    struct entry entry;
    bool has_port =
        entry_parse(question->entry, strlen(question->entry), &entry, &(struct error){""}) ||
        entry.rule.port_min;

    page_add(page, TONE_HEADING, "Allow this entry? A sandbox chose it, so read it first.");
    page_fill(page, 2);
    page_wrap(page, TONE_WARNING, INDENT, question->entry);
    if (!has_port)
        page_add(page, TONE_FAINT, "  on every port");
    page_fill(page, page->lines.count + 1);
    for (size_t i = 0; i < LIFETIME_COUNT; i++) {
        text_append(&choices, i == question->lifetime ? "(*) " : "( ) ");
        text_append(&choices, lifetimes[i]);
        text_append(&choices, "   ");
    }
    page_add(page, TONE_HEADING, "Lifetime");
    page_wrap(page, TONE_PLAIN, INDENT, choices);
}

void question_draw(struct question *question, struct page *page)
{
    if (question->entry) {
        draw_approval(question, page);
    } else {
        page_add(page, TONE_HEADING, "Quarantine these sandboxes?");
        page_fill(page, 2);
        page_wrap(page, TONE_PLAIN, INDENT,
                  "Everything is refused and their connections are aborted, until `postern "
                  "quarantine NAME --undo`.");
    }
    page_fill(page, page->lines.count + 1);
    page_add(page, TONE_HEADING, "Sandboxes");
    draw_candidates(question, page);
    page_fill(page, MAX(page->height, 1) - 1);
    page_add(page, TONE_FAINT, "%s%s",
             question->entry ? "Enter approves  Esc cancels  Tab lifetime"
                             : "y quarantines  n or Esc cancels",
             question->shown > 1 ? "  Up, Down, Space leave one out" : "");
}

static json_object *request_for(const struct question *question, const struct candidate *candidate)
{
    struct source source = {.origin = "top", .text = question->entry};
    struct spec asked = {.name = candidate->name, .cgroup_id = candidate->id};

    if (!question->entry)
        return control_request_for("quarantine", &asked);
    asked.policy = question->entry;
    asked.policy_bytes = strlen(question->entry);
    asked.sources = (struct sources){&source, 1};
    json_object *request = control_request_for("allow", &asked);

    json_set_int(request, "seconds", question->lifetime == LIFETIME_MINUTES ? MINUTES_S : 0);
    json_set_flag(request, "keep", question->lifetime == LIFETIME_KEPT && candidate->restarts);
    return request;
}

bool question_carry_out(struct question *question, struct board *board, struct error *answer)
{
    struct refusal *refusal = question->key ? board_refusal(board, question->key) : NULL;
    struct error objection = {""}, error;
    const char *name = NULL;
    size_t done = 0, failed = 0;

    for (size_t i = 0; i < question->shown; i++) {
        const struct candidate *candidate = &question->candidates.at[i];
        struct watched *sandbox = board_sandbox(board, candidate->id);
        AUTO_JSON json_object *request = request_for(question, candidate);
        AUTO_JSON json_object *reply = NULL;

        if (candidate->is_left_out)
            continue;
        if (control_call(request, -1, &reply, &error)) {
            if (failed++ == 0)
                fail(&objection, 0, " Not for %s: %s", candidate->name, error.text);
            continue;
        }
        const char *warning = json_text(json_at(json_get(reply, "warnings", json_type_array), 0));

        if (warning && !objection.text[0])
            fail(&objection, 0, " Warning: %s", warning);
        else if (sandbox && refusal)
            rows_drop_part(sandbox, refusal);
        name = candidate->name;
        done++;
    }
    AUTO_FREE char *who = done == 1 ? xstrdup(name) : xasprintf("%zu sandboxes", done);

    if (done == 0)
        fail(answer, 0, "Nothing was changed.%s", objection.text);
    else if (question->entry)
        fail(answer, 0, "Allowed for %s: %s.%s", who, lifetimes[question->lifetime],
             objection.text);
    else
        fail(answer, 0, "In quarantine: %s.%s", who, objection.text);
    question_close(question);
    return done > 0 && !objection.text[0];
}
