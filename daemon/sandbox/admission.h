#pragma once

#include "protocol/spec.h"

/*
 * Settles the policy of a sandbox that is about to be attached, or refuses it. A container that has
 * restarted and runs is never refused, but denied everything, and `note` then says why.
 */
int admission_settle(struct spec *spec, struct error *note, struct error *error);
/* -EPERM for any weakness, unless the operator has accepted that. */
int admission_check_weak(const struct spec *spec, const struct texts *weaknesses,
                         struct error *error);
