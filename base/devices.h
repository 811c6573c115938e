/* The character devices through which a process sends with no socket. */
#pragma once

#include "base/util.h"
#include "bpf/abi_guards.h"

/* For is_tap_device(). A driver has its number only once its module is loaded. */
int devices_tap_majors(struct tap_majors *majors);
