/* What root does for the inspector. No question names a file to write: root chooses each. */
#pragma once

#include "runtime/bundle_state.h"

/* `fd` came with the question, or is negative. A failure ends the inspection. */
int answers_give(int link, json_object *question, int fd, struct bundle *bundle,
                 struct error *error);
