/* What the kernel's copy of a ruleset says of a destination, as enum found bits. */
#pragma once

#include "bpf/verdict.h"
#include "loader/ruleset.h"

/* The ruleset must be written. A timed rule counts if it has not ended by `now_ns`. */
uint32_t matching_address(const struct kernel *kernel, const struct ruleset *ruleset,
                          uint64_t now_ns, const struct attempt *attempt);
/* For the first name of a chain, with the denials of the others. */
uint32_t matching_chain(const struct kernel *kernel, const struct ruleset *ruleset, uint64_t now_ns,
                        const struct attempt *attempt, const char *chain);
