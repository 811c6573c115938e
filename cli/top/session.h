/* What the keys of `postern top` do, and what its screen then holds. */
#pragma once

#include "cli/top/question.h"
#include "cli/top/view.h"

struct session {
    struct board board;
    struct cursor cursor;
    struct question question;
    struct error answer; /* to the last key; or empty */
    bool is_answer_good;
    bool may_change, shows_help, types_filter;
    bool is_stale; /* something was changed, so the daemon should be asked again */
};

void session_free(struct session *session);
/* After the board has changed. Nothing at or above the cursor goes, so that its row stays put. */
void session_settle(struct session *session);
/* `key` is as ncurses gives it. Returns false to quit. */
bool session_take_key(struct session *session, int key);
void session_draw(struct session *session, struct page *page);
