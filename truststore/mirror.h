/*
 * Keeps two directories alike but for the authority: the real one, which lies under a mount, and
 * the copy that the sandbox sees.
 */
#pragma once

#include "base/util.h"

struct mirroring {
    bool is_outward;            /* from the copy to the real one */
    bool only_adds;             /* both have changed, so what one lacks may be new in the other */
    int real_watch, copy_watch; /* inotify: each directory that is met is added */
    int error;                  /* the first, as an errno */
    bool must_repeat;           /* a bundle was in use, and has yet to get the authority */
};

void mirror(int real, int copy, struct mirroring *mirroring);
