/* What the kernel's copy of a ruleset says of a destination, as enum found bits. */
#pragma once

#include "bpf/verdict.h"
#include "loader/ruleset.h"

/* The ruleset must be written. A timed rule counts whatever the time is. */
uint32_t matching_address(const struct kernel *kernel, const struct ruleset *ruleset,
                          const struct attempt *attempt);
/* For the first name of a chain, with the denials of the others. */
uint32_t matching_chain(const struct kernel *kernel, const struct ruleset *ruleset,
                        const struct attempt *attempt, const char *chain);
