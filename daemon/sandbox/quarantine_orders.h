/*
 * The standing orders of `postern quarantine`, which outlast a reboot. Each is an object: with
 * "labels" for every sandbox that has them all, so that an empty one is for all; or with the "id"
 * of one container or sandbox, and its "name".
 */
#pragma once

#include "daemon/registry.h"

#define QUARANTINE_ORDERS_MAX 8192

/* A file that cannot be read becomes an order for all, since it may have held one. */
void quarantine_orders_load(void);
/* Drops the orders for containers and sandboxes that are gone. */
void quarantine_orders_prune(void);
/* An array of the rest. */
json_object *quarantine_orders(void);

json_object *quarantine_order_of(const struct sandbox *sandbox);
/* It takes over `order`, which holds even if it cannot be stored. `unstored` then says why. */
int quarantine_orders_add(json_object *order, struct error *unstored, struct error *error);
/* One that cannot be taken off the disk stays. -ENOENT if there is no such order. */
int quarantine_orders_remove(json_object *order, struct error *error);

/* Labels that are not known yet could be any. */
bool quarantine_order_covers(json_object *order, const struct sandbox *sandbox);
/* Whether it covers any live sandbox. */
bool quarantine_order_is_in_use(json_object *order);
/* The first that covers it; or NULL. */
json_object *quarantine_orders_covering(const struct sandbox *sandbox);
/* What stands for it in a command: "--all", "--label K=V" or a name. The caller frees it. */
char *quarantine_order_words(json_object *order);
