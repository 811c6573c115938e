/* Reads what is new in the live sandboxes' logs. */
#pragma once

#include "cli/top/board.h"

/*
 * About so many bytes of it, shared out. A sandbox that writes more than its share has only its
 * latest lines read, so that a flood neither costs more nor hides a quiet neighbour.
 */
void tail_read(struct board *board, size_t bytes);
