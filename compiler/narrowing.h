/* Whether a change can only take access away. */
#pragma once

#include "compiler/terms.h"

struct change {
    const struct policy *before, *after;
    bool is_lockdown;   /* an update to no policy at all */
    bool must_not_last; /* it has --keep and allow entries, and an image chose the sandbox for it */
};

/*
 * Such a change is made where no other is: under a broken configuration or a newer ceiling, on a
 * full disk, and to a sandbox that its image's label chose. If in doubt, it says no.
 */
bool change_narrows(const struct change *change);

/* Takes out of `next` what is wider than `now`, and adds that to `held_back`. */
void narrowing_hold_back(struct terms *next, const struct terms *now, struct policy *held_back);
