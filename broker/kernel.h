/* Where the broker meets the kernel's hooks: on a connection's way in, and on its way out. */
#pragma once

#include "base/addr.h"
#include "broker/broker.h"

/* Only this sandbox's hook leaves a note of where a peer was going, and each is good once. */
bool kernel_take_note(const struct endpoint *peer, struct broker_note *note);
/* A socket that has begun to connect, or a negative errno. `purpose` is for the hooks. */
int kernel_connect(const struct endpoint *to, const struct purpose *purpose);
