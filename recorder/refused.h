/* The text of $POSTERN_INFO/refused.txt. The daemon writes it, since a sandbox has that mounted. */
#pragma once

#include "base/json.h"

/* Takes a record of the event log, and may change it. `file` has the lines from before. */
void refused_add(uint64_t sandbox, int file, json_object *record);
void refused_forget(uint64_t sandbox);
/* Sends the texts that have changed. Returns in how many milliseconds to call it again, or -1. */
int refused_flush(void);
