/*
 * What a sandbox's hosts have handed out, as digests. It lies in a file of the daemon's, so that
 * the next broker of the same sandbox knows it too. When it is full, what was unused for longest
 * goes.
 */
#pragma once

#include "base/util.h"

/* Takes its part of that file. Until then, the ledger ends with the process. */
void ledger_open(void *shared);
/* An entry is a text of some kind, which belongs to the secret that has this placeholder. */
void ledger_add(const char *placeholder, const char *kind, const char *text);
bool ledger_has(const char *placeholder, const char *kind, const char *text);
