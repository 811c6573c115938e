/* The replies for `postern top`, which asks often, and about thousands of sandboxes. */
#pragma once

#include "daemon/control/client.h"

/* "sandboxes": a few figures of each; with a "name" or labels, only of those. */
handler watching_list;
/* "text": the policy in force of the sandbox with that "cgroup_id", and its "ruleset". */
handler watching_policy;
