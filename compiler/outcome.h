/* What an edit comes to, and how the daemon and the operator are told of that. */
#pragma once

#include "compiler/subject.h"

struct outcome {
    struct policy policy;
    struct hosts hosts; /* the entries that are granted with it */
};

void outcome_free(struct outcome *outcome);
/* Makes the result and the outputs that compiler/edits.h describes. */
int outcome_give(const struct outcome *outcome, const struct subject *subject, struct error *error);

/* The keys that the daemon adds to its reply. */
json_object *outcome_reply(const struct subject *subject);
void outcome_warn(const struct subject *subject, const char *format, ...) PRINTF(2);
/* Sets `key` of the reply to the first entries, and KEY_count. */
void outcome_name_entries(const struct subject *subject, const char *key,
                          const struct policy *entries);
/* Warns of those entries of an `allow` or a `revoke` that have not done what their user thinks. */
void outcome_review_entries(const struct outcome *outcome, const struct subject *subject,
                            const struct policy *entries, bool were_allowed);
