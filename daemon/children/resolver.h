/* Keeps postern-resolver running, and tells it what it needs. No call here fails: a resolver that
 * cannot be told is replaced by one that is told everything. */
#pragma once

#include "daemon/registry.h"

/* Also makes postern.counters. */
int resolver_start(struct error *error);
/* Tells a new resolver that it has heard of every sandbox, and that other grants are orphans. */
void resolver_drop_others(void);
void resolver_add(const struct sandbox *sandbox);
/* Each `done` may be NULL. It is called when the resolver has done it, has died, or is too late. */
void resolver_set_policy(const struct sandbox *sandbox, done_fn *done, void *arg);
void resolver_remove(const struct sandbox *sandbox, done_fn *done, void *arg);
void resolver_prime(const struct sandbox *sandbox, const struct addr *peers, size_t count,
                    done_fn *done, void *arg);
/* Has it send the events that it holds back. */
void resolver_sync(done_fn *done, void *arg);

void resolver_send_upstreams(void);
void resolver_send_host_addresses(int file);
uint64_t resolver_restarts(void);
