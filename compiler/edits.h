/*
 * The operations that work out a sandbox's policy. Each gives the files of enum compiled_file,
 * unless the request "only_tries". Its result has the facts that it has "settled", the "difference"
 * from the policy in force, and what the daemon is to "reply".
 */
#pragma once

#include "compiler/task.h"

/* For a sandbox that is about to start. */
operation operation_attach;
operation operation_update;
operation operation_reload;
/* A reload that applies only what narrows. */
operation operation_narrow;
operation operation_reset;
operation operation_allow;
operation operation_revoke;
/* For a container whose hosts entries and nameservers have changed before it ran. */
operation operation_network;
/* With no edit: a deadline has passed, its secrets have changed, or an earlier release stored it.
 */
operation operation_refresh;
/* For no sandbox: whether the host's defaults and ceilings can be read. */
operation operation_check_settings;
