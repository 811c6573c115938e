/* Whether a refusal from the log would happen again. */
#pragma once

#include "policies/policy.h"
#include "protocol/event.h"

enum standing {
    STANDING_ALLOWED, /* the policy allows it now */
    STANDING_DENIED,  /* no entry can allow it: a `!` entry, or a metadata address */
    STANDING_REFUSED,
    STANDING_UNJUDGED, /* no policy decides it: a rate, say, or a socket's type */
};

enum standing standing_of(const struct policy *policy, const struct log_event *event);
