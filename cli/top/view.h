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

/* After board_sum_up(). It leaves the last two lines of a page that has a height. */
void view_draw(const struct board *board, struct cursor *cursor, struct page *page);
