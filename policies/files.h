#pragma once

#include "base/array.h"
#include "base/json.h"
#include "base/paths.h"

/* What `postern setup` writes for engines to run. */
#define PATH_RUNTIMES PATH_ETC "/runtimes"
/* An older dockerd knows only `runc` on its PATH, so one that starts postern-runc stands here. */
#define PATH_BUILDKIT PATH_ETC "/buildkit"

/*
 * The files that decide every sandbox's policy: the configuration, the ceiling, the includes, the
 * engines' scripts, and Postern's state. A directory stands for all below it, and a file need not
 * exist. The running daemon may have been given other files than the configuration names, and those
 * are added. After a failure the list is not whole.
 */
int policy_files_list(struct texts *files, struct error *error);
/* The same, for a caller who has the daemon's reply to "config". */
int policy_files_list_with(struct texts *files, json_object *daemons, struct error *error);
