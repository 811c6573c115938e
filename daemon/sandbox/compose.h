/*
 * How a sandbox's spec becomes its policy:
 *
 *     policy - removed + added (until their deadlines) + bounds + the expansions of short names
 *
 * If `is_cut`, `policy` counts only as far as `own_policy` allows. `bounds` is what the host's
 * `defaults` and `ceiling` added at the last attach or edit.
 */
#pragma once

#include "loader/ruleset.h"
#include "protocol/spec.h"

void compose_drop_edits(struct spec *spec);
/* Puts the policy of `given` in the place of the sandbox's own, which it keeps for later. */
void compose_override(struct spec *spec, const struct spec *given);
/* Goes back to the sandbox's own policy. */
void compose_reset(struct spec *spec);
/*
 * What an image or a Dockerfile `offered` becomes the policy only if the operator has set a bound
 * for it, or trusts images. Otherwise a container is refused, and a build step gets a `note`.
 */
int compose_take_offer(struct spec *spec, struct error *note, struct error *error);
/* Where `build-policy` is set, gives it to a step that has no policy. */
int compose_build_step(struct spec *spec, struct error *error);
/* Holds the policy to the host's limits and ceiling as they stand now, and then sets the bounds. */
int compose_check(struct spec *spec, struct error *error);
/* Takes out what is above the ceiling. */
int compose_cut_to_ceiling(struct spec *spec, struct error *error);
/* Takes out of `next` what is wider than `now`, and returns that in `held_back`. */
int compose_hold_back(struct spec *next, const struct spec *now, struct policy *held_back,
                      struct error *error);

/* After a failure, these two leave a spec that must not be used. */
int compose_allow(struct spec *spec, struct policy *entries, uint64_t deadline_ns, bool is_kept,
                  struct error *error);
/* An entry that removes nothing goes into the array `absent`; or if that is NULL, gives -ENOENT. */
int compose_revoke(struct spec *spec, const struct policy *entries, json_object *absent,
                   struct error *error);

/* Fills in a ruleset's policy and hosts. */
int compose_ruleset(const struct spec *whole, struct ruleset *ruleset, struct error *error);
/* The same for two specs only if they make the same policy. NULL if that depends on the time. */
char *compose_recipe(const struct spec *spec);
/* compose_check(), which a job waits for. */
int compose_check_apart(struct spec *spec, struct error *error);
