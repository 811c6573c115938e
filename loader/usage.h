/* What the kernel has counted of a sandbox's traffic: its rows, and the meters of its limits. */
#pragma once

#include "base/array.h"
#include "loader/kernel.h"

struct rows ARRAY(struct row);

/* The caller frees `at`. `removes` deletes the rows and the meters, and needs the tally too. */
struct rows usage_rows(const struct kernel *kernel, uint64_t sandbox, uint32_t epoch, bool removes);
/* Frees those whose row has been deleted. */
void usage_prune_running_counts(const struct kernel *kernel);
/* False, and zeros, if it has none. */
bool usage_meters(const struct kernel *kernel, uint64_t sandbox, struct meters *meters);
int usage_add_meters(const struct kernel *kernel, uint64_t sandbox, const struct meters *meters);
