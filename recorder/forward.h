/* `log-to`: a copy of each record for the journal or syslog, which the log never waits for. */
#pragma once

#include "base/json.h"

enum forward_type {
    FORWARD_EVENT,
    FORWARD_CHANGE,
    FORWARD_TRAFFIC,
    FORWARD_REQUEST,
};

/* With neither, the rest does nothing. */
void forward_open(bool to_journal, bool to_syslog);
void forward(enum forward_type type, json_object *record);
/* Sends what the reader takes now. Returns in how many milliseconds to call it again, or -1. */
int forward_flush(void);
/* How many records were dropped since this was last called. */
uint64_t forward_take_dropped(void);
