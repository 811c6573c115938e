/*
 * All that a sandbox's policy is made from. compiler/compose.h says how. The daemon stores the
 * terms between requests, as a file that it never reads.
 */
#pragma once

#include "policies/policy.h"
#include "protocol/spec.h"

/* Zeroed, they are empty. Each policy is sealed between calls. */
struct terms {
    struct spec spec;       /* SPEC_FACTS, and the warnings on `given` */
    struct policy given;    /* by its attach, or by the latest `update` */
    struct policy own;      /* what it was attached with, while spec.is_updated */
    bool is_kept;           /* that update lasts whole, through restarts of the container */
    bool is_within_own;     /* that update is from before a restart, and holds only as far as `own`
                               allows */
    struct policy removed;  /* by `revoke` */
    struct policy added[2]; /* by `allow`, without and with --keep */

    /* What the host's defaults and ceilings made of it, at the last attach or edit. */
    struct policy bounds;
    bool is_bounded;             /* see struct policy */
    struct policy search_bounds; /* the expansions of short names that the ceilings cover */
    bool has_search_bounds;
};

void terms_free(struct terms *terms);
#define AUTO_TERMS AUTO(terms_free)

/* Reads what terms_write() made, or a state file of format 1 or 2, which has the same keys. */
int terms_read(struct terms *terms, json_object *stored, struct error *error);
json_object *terms_write(const struct terms *terms);
/* The same for `removed` and `added` alone. Stored deadlines are later by `clock_ns`. */
int terms_read_edits(struct terms *terms, json_object *stored, uint64_t clock_ns,
                     struct error *error);
void terms_write_edits(const struct terms *terms, uint64_t clock_ns, json_object *stored);
void json_set_policy(json_object *object, const char *key, const struct policy *policy);

/* Gives it the policy and the sources of a request, in place of those in force. */
int terms_give(struct terms *terms, const struct spec *asked, struct error *error);
/* The same for an `update`, which keeps the sandbox's own for later. */
int terms_update(struct terms *terms, const struct spec *asked, struct error *error);
void terms_drop_edits(struct terms *terms);
/* Goes back to the sandbox's own policy, with no edits. */
void terms_reset(struct terms *terms);
