/* The programs of bpf/frames.h, on the devices of a network namespace and at their other ends. */
#pragma once

#include "bpf/abi_guards.h"
#include "loader/kernel.h"

/*
 * Guards each device, or swaps its programs with no gap, and lists the namespace's addresses. After
 * a failure, all else is still guarded. If the addresses cannot be listed, `own` stays as it was.
 * `number` is set as by netns_number().
 */
int frames_guard(const struct kernel *kernel, int netns, int *number, struct guarded *own,
                 struct error *error);
/* Leaves the devices as they were before. */
void frames_release(int netns);
