/* Sharing the kernel's maps among sandboxes, so that none can crowd out another. */
#pragma once

#include "resolver/grants/table.h"

/* How many entries of each kind all sandboxes may hold together. */
extern uint32_t map_budget[HOLDING_KINDS];

/* Makes room for `count` more entries, deleting grants if it must. -ENOSPC if none may go. */
int evict_for(struct grant_table *table, enum holding kind, uint32_t count);
/*
 * The same for one more page of names on an address. It deletes no live grant of this sandbox,
 * which may be that very address, or another in the same answer.
 */
int evict_for_page(struct grant_table *table);
