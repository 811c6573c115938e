/*
 * As an engine's default runtime, postern-runc is called for every container. Most are none of its
 * business, and must work whatever is wrong with Postern, and whatever options their runtime takes.
 * So this needs no daemon and no inspector, and does not parse the command line.
 */
#pragma once

#include <stdbool.h>

/* Whether a call is about a container that names a policy or holds a handle. If unsure, true. */
bool triage_is_ours(char *const *words);
