/* What the recorder gives up before it reads anything of a sandbox's. */
#pragma once

#include "base/util.h"

/* `log` is PATH_LOG, or -1. It becomes the working directory, from which the log's paths start. */
int lockdown(int log, struct error *error);
