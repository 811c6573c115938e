/*
 * The edits that last for a container's life: all that holds something back, and what widens with
 * --keep. Otherwise an agent could undo its lockdown by exiting under a restart policy.
 */
#pragma once

#include "compiler/terms.h"

bool lasting_has_removal(const struct rule *rule);
bool lasting_has_addition(const struct rule *rule, bool is_kept);

/* Their part of the container's record, or NULL if there are none. */
json_object *lasting_write(const struct terms *terms);
/* Gives a container that starts again those of its record; without `widening`, those that narrow.
 */
int lasting_apply(struct terms *terms, json_object *record, bool widening, struct error *error);
