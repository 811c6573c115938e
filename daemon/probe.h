/* `postern-daemon --probe`, for `postern doctor`. It attaches, pins and mounts nothing. */
#pragma once

#include "daemon/daemon.h"

/*
 * Prints the reply to a "config" request, with "probes": [{"name", "ok", "required", "detail",
 * "fix"}]. `config_error` is NULL if the configuration is sound.
 */
void probe_print(const char *config_error);
