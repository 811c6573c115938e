/* What the command of `postern run` gets in its environment and its arguments. */
#pragma once

#include "protocol/spec.h"

/*
 * Sets this process's own environment, which the command inherits, and replaces handles in
 * `command`. `secrets` are the values of --secret. It makes the spec's `info`, if there is to be
 * one.
 */
int run_environment_prepare(char **command, const struct texts *secrets, struct spec *spec,
                            struct error *error);
/* Once the sandbox is attached. */
int run_environment_finish(const struct spec *spec, pid_t init, struct error *error);
/* After the command has ended. */
void run_environment_end(const struct spec *spec);
