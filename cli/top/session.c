#include "cli/top/session.h"

#include <curses.h>
#include <sys/param.h>

#define ESCAPE 27
#define PAGE_STEPS 8
#define ANSWER_LINES_MAX 4

static const char *const help[] = {
    "Up, Down, PgUp, PgDn   move; so do k and j",
    "Tab                    go to the other list",
    "a                      approve the selected refusal, after a look at its entry",
    "m                      mute it in this window; M brings all back",
    "Q                      quarantine the selected sandbox, or those of the row",
    "/                      filter by sandbox, destination or reason; Esc clears it",
    "q                      quit",
    "",
    "UPLOAD draws the latest rates, each sandbox to its own scale.",
    "LIMIT is the upload limit that is nearest to being used up.",
    "A refusal stands while its sandbox runs and its policy would refuse it again.",
    "A + after a count means that there were more than could be read.",
};

void session_free(struct session *session)
{
    question_close(&session->question);
    board_free(&session->board);
}

/* The place of the cursor in one of the board's arrays, plus one; or 0. */
static size_t count_up_to(void *const *items, size_t count, const void *selected)
{
    while (count > 0 && items[count - 1] != selected)
        count--;
    return count;
}

/* Goes so many rows that stand on from the cursor, or as far as there are any. */
static struct refusal *refusal_after(const struct session *session, int steps)
{
    const struct board *board = &session->board;
    struct refusal *found = session->cursor.refusal;
    long at =
        (long)count_up_to((void *const *)board->refusals.at, board->refusals.count, found) - 1;

    for (int step = steps < 0 ? -1 : 1; steps && (size_t)(at += step) < board->refusals.count;) {
        if (board->refusals.at[at]->sandbox_count > 0 && !board->refusals.at[at]->is_muted) {
            found = board->refusals.at[at];
            steps -= step;
        }
    }
    return found;
}

static struct watched *sandbox_after(const struct session *session, int steps)
{
    const struct board *board = &session->board;
    struct watched *found = session->cursor.sandbox;
    long at =
        (long)count_up_to((void *const *)board->sandboxes.at, board->sandboxes.count, found) - 1;

    for (int step = steps < 0 ? -1 : 1; steps && (size_t)(at += step) < board->sandboxes.count;) {
        if (!board->sandboxes.at[at]->has_ended &&
            board_shows_sandbox(board, board->sandboxes.at[at])) {
            found = board->sandboxes.at[at];
            steps -= step;
        }
    }
    return found;
}

void session_settle(struct session *session)
{
    struct board *board = &session->board;
    struct cursor *cursor = &session->cursor;

    board_clear(
        board,
        count_up_to((void *const *)board->sandboxes.at, board->sandboxes.count, cursor->sandbox),
        count_up_to((void *const *)board->refusals.at, board->refusals.count, cursor->refusal));
    if (!cursor->sandbox)
        board_sort(board);
    board_sum_up(board);
    cursor->refusal = cursor->refusal ?: refusal_after(session, 1);
}

/* After a key, which is when the operator expects rows to move. */
static void tidy(struct session *session)
{
    struct cursor *cursor = &session->cursor;

    board_sum_up(&session->board);
    if (cursor->refusal && (cursor->refusal->is_muted || cursor->refusal->sandbox_count == 0)) {
        struct refusal *next = refusal_after(session, 1), *previous = refusal_after(session, -1);

        cursor->refusal = next != cursor->refusal       ? next
                          : previous != cursor->refusal ? previous
                                                        : NULL;
    }
    if (cursor->sandbox && cursor->sandbox->has_ended)
        cursor->sandbox = NULL;
    board_clear(&session->board, 0, 0);
    session_settle(session);
}

static void move_cursor(struct session *session, int steps)
{
    struct cursor *cursor = &session->cursor;

    if (cursor->sandbox || !cursor->refusal)
        cursor->sandbox = sandbox_after(session, cursor->sandbox ? steps : 1);
    else
        cursor->refusal = refusal_after(session, steps);
    tidy(session);
}

static bool is_enter(int key)
{
    return key == '\n' || key == '\r' || key == KEY_ENTER;
}

static void take_answer(struct session *session, int key)
{
    struct question *question = &session->question;

    if (question->entry ? is_enter(key) : key == 'y' || key == 'Y') {
        session->is_answer_good = question_carry_out(question, &session->board, &session->answer);
        session->is_stale = true;
        tidy(session);
    } else if (key == ESCAPE || key == 'q' || key == 'n' || key == 'N') {
        question_close(question);
    } else if (key == '\t' || key == KEY_RIGHT || key == KEY_LEFT) {
        question->lifetime =
            (question->lifetime + (key == KEY_LEFT ? LIFETIME_COUNT - 1 : 1)) % LIFETIME_COUNT;
    } else if ((key == KEY_DOWN || key == 'j') && question->at + 1 < question->shown) {
        question->at++;
    } else if ((key == KEY_UP || key == 'k') && question->at > 0) {
        question->at--;
    } else if (key == ' ' && question->at < question->shown) {
        question->candidates.at[question->at].is_left_out ^= true;
    }
}

static void type_filter(struct session *session, int key)
{
    char *filter = session->board.filter;
    size_t len = strlen(filter);

    if (key == ESCAPE)
        filter[0] = '\0';
    else if ((key == KEY_BACKSPACE || key == '\b' || key == 0x7f) && len > 0)
        filter[len - 1] = '\0';
    else if (key >= ' ' && key <= '~')
        snprintf(filter + len, sizeof(session->board.filter) - len, "%c", key);
    session->types_filter = key != ESCAPE && !is_enter(key);
    session->cursor = (struct cursor){0};
    tidy(session);
}

static void ask(struct session *session, bool approves)
{
    struct board *board = &session->board;
    const struct refusal *refusal = session->cursor.sandbox ? NULL : session->cursor.refusal;
    const struct watched *sandbox = session->cursor.sandbox;

    if (!sandbox && !refusal && board->sandboxes.count == 1)
        sandbox = board->sandboxes.at[0];
    if (!session->may_change)
        fail(&session->answer, 0, "A reader can change nothing; use sudo.");
    else if (!refusal && (approves || !sandbox))
        fail(&session->answer, 0, "No %s is selected; Tab goes to the other list.",
             approves ? "refusal" : "sandbox");
    else if (approves)
        question_approve(&session->question, board, refusal, &session->answer);
    else
        question_quarantine(&session->question, board, sandbox, refusal, &session->answer);
}

static void mute(struct session *session, bool is_muted)
{
    if (is_muted && session->cursor.refusal && !session->cursor.sandbox)
        session->cursor.refusal->is_muted = true;
    ARRAY_EACH (refusal, &session->board.refusals)
        (*refusal)->is_muted &= is_muted;
    tidy(session);
}

static void take_command(struct session *session, int key)
{
    if (key == KEY_DOWN || key == 'j' || key == KEY_NPAGE)
        move_cursor(session, key == KEY_NPAGE ? PAGE_STEPS : 1);
    else if (key == KEY_UP || key == 'k' || key == KEY_PPAGE)
        move_cursor(session, key == KEY_PPAGE ? -PAGE_STEPS : -1);
    else if (key == '\t')
        session->cursor.sandbox = session->cursor.sandbox ? NULL : sandbox_after(session, 1);
    else if (key == 'a' || key == 'Q')
        ask(session, key == 'a');
    else if (key == 'm' || key == 'M')
        mute(session, key == 'm');
    else if (key == ESCAPE && session->board.filter[0])
        type_filter(session, key);
    session->types_filter = key == '/';
    session->shows_help = key == '?';
}

bool session_take_key(struct session *session, int key)
{
    session->answer.text[0] = '\0';
    session->is_answer_good = false;
    if (session->question.is_open)
        take_answer(session, key);
    else if (session->types_filter)
        type_filter(session, key);
    else if (session->shows_help)
        session->shows_help = false;
    else if (key == 'q')
        return false;
    else
        take_command(session, key);
    return true;
}

static void draw_foot(const struct session *session, struct page *page)
{
    AUTO(page_free) struct page answer = {.width = page->width};

    page_wrap(&answer, TONE_PLAIN, 0,
              session->answer.text[0] ? session->answer.text : session->board.trouble.text);
    size_t count = MIN(answer.lines.count, ANSWER_LINES_MAX);

    page_fill(page, MAX(page->height, count + 1) - count - 1);
    for (size_t i = 0; i < count; i++)
        page_add(page, session->is_answer_good ? TONE_HEADING : TONE_WARNING, "%s",
                 answer.lines.at[i].text);
    if (session->types_filter)
        page_add(page, TONE_PLAIN, "/%s_", session->board.filter);
    else
        page_add(page, TONE_FAINT, "%sm mute  / filter  Tab other list  ? help  q quit",
                 session->may_change ? "a approve  Q quarantine  " : "Read only.  ");
}

void session_draw(struct session *session, struct page *page)
{
    if (session->question.is_open) {
        question_draw(&session->question, page);
    } else if (session->shows_help) {
        page_add(page, TONE_HEADING, "Keys");
        for (size_t i = 0; i < COUNT(help); i++)
            page_add(page, TONE_PLAIN, "  %s", help[i]);
        page_fill(page, MAX(page->height, 1) - 1);
        page_add(page, TONE_FAINT, "Any key goes back");
    } else {
        view_draw(&session->board, &session->cursor, page);
        draw_foot(session, page);
    }
}
