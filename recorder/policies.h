/* The policies that suggestions are made for. Sandboxes that have the same one share a copy. */
#pragma once

#include "policies/policy.h"

/*
 * The policy of that serial, which is read from `file` unless it is known. NULL if it cannot be
 * read. It lasts until the next call.
 */
const struct policy *policies_get(uint64_t serial, int file);
