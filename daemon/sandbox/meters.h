/* How much a sandbox has used of its upload limits. The kernel counts, and a spec keeps a copy. */
#pragma once

#include "daemon/registry.h"

/* Before a policy takes effect: makes the meters, from the spec's counts, and checks for room. */
int meters_prepare(const struct sandbox *sandbox, const struct ruleset *ruleset,
                   struct error *error);
/* Copies the kernel's counts into a spec. Returns whether they have changed. */
bool meters_copy(uint64_t id, struct spec *spec);
/* A bit for each limit that is used up. It tells the resolver of one on all traffic. */
uint16_t meters_review(const struct sandbox *sandbox);
/* The bytes that are used of each limit, in the order of its struct limits. */
json_object *meters_describe(const struct sandbox *sandbox);
