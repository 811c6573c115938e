#pragma once

#include "base/util.h"

/* All that follows from what libevent has found ready, with `broker.now_s` up to date. */
void loop_work(void);
/* Once a second. Returns how many connections are open. */
size_t loop_tick(void);
