/* Root's own work that may take too long for the loop, such as writing a long policy to the maps.
 */
#pragma once

#include <stdbool.h>

/*
 * If it `is_long`, `work` runs later, in a fork of the daemon as it is then, and so can change only
 * the kernel and the disk. Such forks run one at a time. Otherwise it runs at once. Either way
 * `done` then gets its result, which is 0 or a negative errno.
 */
void apart_run(bool is_long, int (*work)(void *arg), void (*done)(void *arg, int err), void *arg);
