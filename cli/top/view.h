/* The two lists of `postern top`, and the cursor in them. */
#pragma once

#include "cli/top/board.h"
#include "cli/top/page.h"

/* It is on a sandbox or a row itself, and not on a place that another could take. */
struct cursor {
    struct watched *sandbox; /* if this is set, the keys are about it */
    struct refusal *refusal;
    size_t first_sandbox, first_refusal; /* of those that the lists show */
};

bool view_shows_sandbox(const struct board *board, const struct cursor *cursor,
                        const struct watched *sandbox);
bool view_shows_refusal(const struct cursor *cursor, const struct refusal *refusal);
/* After board_sum_up(). It leaves the last two lines of a page that has a height. */
void view_draw(const struct board *board, struct cursor *cursor, struct page *page);
