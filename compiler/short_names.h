/*
 * A client with a search list asks for "db" as "db.corp.example" too. So an entry for a single
 * label brings along the same entry for each of those expansions.
 */
#pragma once

#include "policies/bounds.h"
#include "protocol/spec.h"

#define SEARCH_DOMAINS_MAX 32
#define SHORT_NAMES_MAX 256

/* The expansions of the entries of `policy`, sealed. With a `ceiling`, those that it covers. */
struct policy short_names_expand(const struct spec *spec, const struct policy *policy,
                                 const struct policy *ceiling);
/* Those that every ceiling covers. There must be one, or a `build-policy`. */
struct policy short_names_within(const struct spec *spec, const struct policy *policy,
                                 const struct bounds *bounds);
