/*
 * Quarantine is one flag in the kernel and the resolver, laid over a policy that it leaves alone.
 * So it needs no compiler, no configuration and no disk, and no edit can lift it.
 */
#pragma once

#include "daemon/control/client.h"
#include "daemon/sandbox/quarantine_orders.h"

/* For one that is new or restored, before its rules are enforced and the resolver is told of it. */
void quarantine_decide(struct sandbox *sandbox);
/*
 * Brings a live sandbox into line with the orders, and records any change. Returns 1 if there was
 * one. The caller sees to its open connections. `client` may be NULL.
 */
int quarantine_review(struct sandbox *sandbox, struct client *client, struct error *error);
/* After quarantine_decide() and an attach: records it, if it starts in quarantine. */
void quarantine_announce(const struct sandbox *sandbox);
/* "by --all", say; or NULL if it is in none. The caller frees it. */
char *quarantine_cause(const struct sandbox *sandbox);
