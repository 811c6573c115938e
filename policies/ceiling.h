/* Whether one sealed policy stays within another. */
#pragma once

#include "policies/index.h"

/*
 * Fails, naming the entry, unless one ceiling entry covers each allow entry; refuses audit.
 *
 * An address entry lets names lead to its addresses on any port, and `*` does not. So where only a
 * `*` with ports covers one, this sets the policy's `is_bounded`, which keeps it to its own ports.
 */
int policy_check_ceiling(struct policy *policy, const struct policy *ceiling, struct error *error);

/* Adds what a rule of `from` holds back, as rules that allow nothing: its denial,
 * limit or broker. */
void policy_add_restrictions(struct policy *to, const struct policy *from, const struct rule *rule);

/* Whether one of its entries covers a rule for names, whose kind is the one that it acts as. */
bool policy_covers(const struct policy *ceiling, const struct rule *rule);
/* Visits each entry that does. Returns the work done: about one step for each entry tried. */
size_t policy_each_cover(const struct policy *ceiling, const struct rule *rule, rule_visitor *visit,
                         void *context);
/* Of two sets of enum method bits, where 0 is any method. */
bool methods_cover(unsigned above, unsigned below);

/*
 * Where `policy` is wider than `other`: its allow entries that no one entry of `other` covers, and
 * the denials and limits of `other` that it lacks. It may name what is in fact no wider, but misses
 * nothing.
 */
struct policy policy_excess(const struct policy *policy, const struct policy *other);
bool policy_is_within(const struct policy *policy, const struct policy *other);
/*
 * Leaves `policy` with the entries of either that the other covers, and the denials and limits of
 * both. It keeps its bare-names setting, on which the entries that are added to it later may rely.
 */
void policy_intersect(struct policy *policy, const struct policy *other);
