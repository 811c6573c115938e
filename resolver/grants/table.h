/*
 * One sandbox's entries in the kernel's maps, mirrored in memory, so that an answer whose grants
 * are fresh costs no system call. The kernel is always written first, and a name is in the kernel
 * for as long as a grant refers to it.
 */
#pragma once

#include "base/chain.h"
#include "policies/policy.h"
#include "resolver/resolver.h"

/* A name that was asked for, with its CNAME chain. Each name of that takes an entry in the map. */
struct held_name {
    const char *chain;
    uint32_t id;
    uint32_t holders; /* slots, and a grant in the making */
    char storage[];
};

struct held_slot {
    struct held_name *name;
    uint32_t expires_s;
    uint8_t guard;
    uint16_t age; /* writes of the address since this name was answered, or passed over */
};

#define HELD_SLOTS_MAX ((size_t)ADDRESS_SLOTS)

struct held_grant {
    struct addr addr;
    TAILQ_ENTRY(held_grant) by_renewal;
    struct held_slot *slots; /* as struct grant orders them, through all its pages */
    size_t count;
};

enum holding {
    HOLDING_GRANTS,
    HOLDING_NAMES,
    HOLDING_KINDS
};

struct grant_table {
    uint64_t owner;
    LIST_ENTRY(grant_table) all;
    void *names, *grants;
    TAILQ_HEAD(, held_grant) by_renewal; /* least recent first */
    uint32_t held[HOLDING_KINDS];
    uint32_t addresses; /* each holds a grant for each of its pages */
    uint32_t last_id;
    bool is_named; /* by the daemon: it is no orphan */
    /* Both are NULL unless the sandbox is served. */
    const struct policy *policy;
    struct dns_sandbox_counters *counters;
};

struct grant_tables {
    LIST_HEAD(, grant_table) all;
    void *tree;
    uint32_t count;
    uint32_t held[HOLDING_KINDS];
};

extern struct grant_tables grant_tables;

/* Finds or makes one. */
struct grant_table *table_of(uint64_t owner);
/* Deletes its entries from the kernel too. */
void table_free(struct grant_table *table);
void table_serve(struct grant_table *table, const struct policy *policy,
                 struct dns_sandbox_counters *counters);

struct held_name *table_find_name(const struct grant_table *table, const char *chain);
/* Whether it holds a chain that begins with this name. */
bool table_knows(const struct grant_table *table, const char *name);
/* Both give the name one holder, the caller. The first is for a name that the kernel has. */
struct held_name *table_adopt_name(struct grant_table *table, const char *chain, uint32_t id);
int table_add_name(struct grant_table *table, const char *chain, struct held_name **name);
void table_release_name(struct grant_table *table, struct held_name *name);

struct held_grant *table_find_grant(const struct grant_table *table, const struct addr *addr);
/* Both replace the address's slots, or add the address. The first leaves the kernel alone. */
void table_adopt_grant(struct grant_table *table, const struct addr *addr,
                       const struct held_slot *slots, size_t count);
int table_set_grant(struct grant_table *table, const struct addr *addr,
                    const struct held_slot *slots, size_t count);
void table_renew_grant(struct grant_table *table, struct held_grant *grant);
void table_delete_grant(struct grant_table *table, struct held_grant *grant);
bool held_slot_has_expired(const struct held_slot *slot);
/* When its last slot expires. */
uint32_t held_grant_expiry(const struct held_grant *grant);
/* Not 0 while the slot is what shuts an address that is otherwise open: its match's `denials`. */
uint64_t table_slot_shuts(const struct grant_table *table, const struct addr *addr,
                          const struct held_slot *slot);
/* The same for a chain that is about to be granted. */
uint64_t table_chain_shuts(const struct grant_table *table, const struct addr *addr,
                           const char *chain);
