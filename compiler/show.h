/* The part of `postern show` that needs a sandbox's policy. Scripts read these keys. */
#pragma once

#include "compiler/task.h"

/* Its one output is a JSON object, which the daemon hands to its client unread. */
operation operation_show;
