/* The checks of `postern doctor` on what the kernel offers. They attach, pin and mount nothing. */
#pragma once

#include "base/json.h"

/* `probed` is what `postern-daemon --probe` has printed. */
void features_check(json_object *checks, json_object *probed);
