/* The files of $POSTERN_INFO. For a sandbox that has no such directory, these do nothing. */
#pragma once

#include "daemon/registry.h"

/* And the certificate of its authority, if it has one. */
void info_write_policy(const struct sandbox *sandbox);
/* The recorder words refused.txt, and is given the file as it is to go on from, for reading. */
int info_open_refused(const struct spec *spec);
void info_write_refused(const struct spec *spec, const char *text);
void info_remove(const struct spec *spec);
/* Removes the directories of sandboxes that never started. It looks once a minute at most. */
void info_prune(void);
