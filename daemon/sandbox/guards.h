/*
 * Keeps the frames of a sandbox that may have CAP_NET_RAW inside it (bpf/frames.h), as devices and
 * addresses come and go; and keeps the device hook's list of drivers up to date.
 */
#pragma once

#include "base/util.h"

struct sandbox;

/* This module's part of a sandbox. */
struct guarding {
    bool is_on, is_due;
    int netns_number; /* by which the host knows its namespace */
    char *weakness;   /* or NULL */
};

int guards_start(struct error *error);
/* For before an attach, since a driver can be loaded with no notice of a device. */
void guards_list_tap_drivers(void);
/*
 * Guards it if it needs that, from its next rules on. Where that fails and it is known to have
 * packet sockets, `weakness` says why.
 */
void guards_raise(struct sandbox *sandbox);
/* For one that ends. */
void guards_lower(struct sandbox *sandbox);
