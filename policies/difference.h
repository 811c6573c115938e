/* Entries by name, for a reply or for the record of changes. */
#pragma once

#include "base/json.h"
#include "policies/policy.h"

#define ENTRIES_NAMED_MAX 200

/* Sets `key` to the first entries, and KEY_count to the number of them all. */
void difference_name(json_object *object, const char *key, const struct policy *entries);
/* An object that so names what was "removed" and "added" between two sealed policies. */
json_object *difference_between(const struct policy *before, const struct policy *after);
