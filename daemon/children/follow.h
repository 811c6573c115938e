/* Has `postern follow` read a pod's ConfigMap whenever the kubelet has changed it. */
#pragma once

#include <stdint.h>

/* This module's part of a sandbox. */
struct following {
    uint64_t stamp; /* of its ConfigMap, when that was last read */
    char *error;    /* why that, as it is now, is not in force; or NULL */
};

/* It looks once a second, until no sandbox has one. */
void follow_start(void);
