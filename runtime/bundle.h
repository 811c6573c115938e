/*
 * A container is confined in two steps. Before runc sees the bundle, it is inspected and given a
 * hook. runc calls that hook once the cgroup exists, and runs nothing of the image unless the hook
 * succeeds. Between the two, the attach request waits in a file of the bundle.
 */
#pragma once

#include "runtime/arguments.h"

/* The first step. It changes the working directory to the bundle. */
int bundle_prepare(const struct arguments *arguments, struct error *error);
/* Judges an `exec`, and rewrites the file of its --process. */
int bundle_prepare_exec(const struct arguments *arguments, struct error *error);
