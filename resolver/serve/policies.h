/* The sandboxes' policies. Each is read and held once, under the daemon's number for it. */
#pragma once

#include "resolver/serve/sandbox.h"

bool policies_have(uint64_t number);
/* Takes over the policy. */
void policies_add(uint64_t number, struct policy policy);
/* Gives it a policy that has been added. */
void policies_give(struct sandbox *sandbox, uint64_t number);
void policies_take_back(struct sandbox *sandbox);
