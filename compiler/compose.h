/*
 * The one place where edits, defaults and ceilings make a sandbox's policy:
 *
 *     given - removed + added (until their deadlines) + bounds
 *           + the broker for its secrets' hosts + the expansions of short names
 */
#pragma once

#include "compiler/settings.h"
#include "compiler/terms.h"

/* After a failure, these two leave terms that must not be used. */
int compose_allow(struct terms *terms, struct policy *entries, uint64_t deadline_ns, bool is_kept,
                  struct error *error);
/* An entry that removes nothing goes into the array `absent`; or if that is NULL, gives -ENOENT. */
int compose_revoke(struct terms *terms, const struct policy *entries, json_object *absent,
                   struct error *error);

/* Holds the terms to the host's limits and ceilings, and then sets their bounds anew. */
int compose_bounds(struct terms *terms, const struct settings *settings, struct error *error);
/* The same, after taking out what is above a ceiling. */
int compose_under_ceiling(struct terms *terms, const struct settings *settings,
                          struct error *error);

/* Into an empty policy, which it seals. */
int compose_policy(const struct terms *terms, struct policy *policy, struct error *error);
