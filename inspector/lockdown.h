#pragma once

#include "base/util.h"

/* From now on this process writes no file, makes no socket that leads out, and runs no program. */
int inspector_lock_down(struct error *error);
