/* Giving up what the resolver does not need, before it reads a sandbox's first byte. */
#pragma once

#include "base/util.h"

/* Makes the process undumpable, and installs its seccomp filter. */
int lockdown_enter(struct error *error);
