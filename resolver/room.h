/* Sharing the kernel's maps among sandboxes, so that none can crowd out another. */
#pragma once

#include "resolver/ledger.h"

/* How many entries of each kind all sandboxes may hold together. */
extern uint32_t room_budget[HOLDING_KINDS];

/* Makes room for one more entry, deleting grants if it must. -ENOSPC if none may go. */
int room_make(struct ledger *ledger, enum holding kind);
