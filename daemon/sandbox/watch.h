/* Notices when a sandbox's cgroup ends. */
#pragma once

#include "protocol/spec.h"

struct sandbox;

/* This module's part of a sandbox. */
struct watching {
    int parent, empty; /* inotify's watches, or 0 */
    bool may_be_gone;
};

/* Returns a descriptor that can be read when there are notices. */
int watch_open(struct error *error);
int watch_add(struct sandbox *sandbox, struct error *error);
/* The sandbox is out of the register already. */
void watch_remove(struct sandbox *sandbox);

/* Reads some, and returns whether there were any. */
bool watch_read_notices(void);
/* For when a notice may have been missed. */
void watch_suspect_all(void);
/* One that the notices so far show to be gone. With a spec, only one of its name or container. */
struct sandbox *watch_find_gone(const struct spec *related);
