/* One edit for many sandboxes: it is checked for all before it is applied to any. */
#pragma once

#include "cli/fleet.h"

/*
 * `request` is the edit, without a name. `check` returns the exit status of what the command asks
 * of each, and `describe` the heading of its report, which is freed. Returns an exit status.
 */
struct fleet_edit {
    json_object *request;
    int (*check)(void *context, const char *name, json_object *request);
    char *(*describe)(void *context, bool is_container, json_object *reply);
    void *context;
};

/* Reports one sandbox's edit, under that heading. */
void fleet_edit_print(json_object *reply, const char *what);
int fleet_edit(struct fleet *fleet, const struct fleet_edit *edit);
