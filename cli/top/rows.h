/* Makes rows of refusals, and takes them away when they no longer stand. */
#pragma once

#include "base/json.h"
#include "cli/top/board.h"

/* A record from that sandbox's log. */
void rows_take(struct board *board, struct watched *sandbox, json_object *record);
/* Holds them against the policies in force. */
void rows_judge(struct board *board);
/* For an entry that has just been allowed. */
void rows_drop_part(struct watched *sandbox, const struct refusal *refusal);
