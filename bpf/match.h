/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Gathers what a ruleset says of an address or a name.
 *
 * A trie returns only the longest match, so the walk asks again with a shorter key until no
 * target is left. Names are stored reversed, which makes a parent domain a prefix.
 * policies/ does the same in user space, and a property test holds the two together.
 */
#pragma once

#include "bpf/maps.h"

#define WALK_STEPS_MAX (1 << 21)
#define GLOB_STEPS_MAX 8192

struct walk {
    __u32 tag;
    __u32 next;
    __u16 port;
    __u8 protocol;
    __u8 found;
    bool done;
};

INLINE const struct kernel_rule *walk_rule(struct walk *walk, void *trie, const void *key)
{
    struct number_key chained = {64, walk->tag, walk->next};
    const struct kernel_rule *rule =
        walk->next ? bpf_map_lookup_elem(&more_rules, &chained) : bpf_map_lookup_elem(trie, key);

    walk->done = !rule && !walk->next; /* a broken chain is never done */
    return rule;
}

/* Counts `rule` if it covers the target, and returns whether the walk is over. */
INLINE bool walk_past(struct walk *walk, const struct kernel_rule *rule, bool covers)
{
    if (covers && (!rule->deadline_ns || bpf_ktime_get_boot_ns() < rule->deadline_ns)) {
        walk->found |= rule->found & FOUND_LISTED;
        if ((rule->protocols & walk->protocol) && walk->port >= rule->port_min &&
            walk->port <= rule->port_max)
            walk->found |= rule->found;
    }
    walk->next = rule->next;
    walk->done = !rule->next && !rule->has_parent;
    return walk->done;
}

/* A walk that did not reach its end may have missed a deny. */
INLINE __u32 walk_result(const struct walk *walk)
{
    return walk->done ? walk->found : FOUND_DENY;
}

struct address_walk {
    struct walk walk;
    struct address_rule_key key;
};

static long address_step(__u32 index, struct address_walk *at)
{
    const struct kernel_rule *rule = walk_rule(&at->walk, &address_rules, &at->key);

    (void)index;
    if (!rule)
        return 1;
    at->key.prefixlen = rule->prefixlen - 1;
    return walk_past(&at->walk, rule, rule->shape == SHAPE_ALL || !addr_is_v4(&at->key.addr));
}

GLOBAL __u32 match_address(const struct addr *addr, __u32 tag, __u32 protocol, __u32 port)
{
    if (!addr)
        return FOUND_DENY;
    struct address_walk at = {
        .walk = {.tag = tag, .protocol = protocol, .port = port},
        .key = {.prefixlen = 32 + 128, .tag = tag, .addr = *addr},
    };

    bpf_loop(WALK_STEPS_MAX, address_step, &at, 0);
    return walk_result(&at.walk);
}

/* `glob_at` and `name_at` move together; a mismatch lets the last star take one more character. */
struct glob_walk {
    const struct kernel_rule *rule;
    const __u8 *name; /* a struct name, as bytes: the verifier can bound a byte's index */
    __u16 name_at, star_name_at;
    __u8 glob_at, star_glob_at; /* the latter is 0 before the first star */
    bool matches;
};

static long glob_step(__u32 index, struct glob_walk *at)
{
    bool has_wanted = at->glob_at < at->rule->glob_len, has_next = at->name_at < at->name[0];
    __u8 wanted = has_wanted ? at->rule->glob[at->glob_at & LABEL_LEN_MAX] : 0;
    __u8 next = has_next ? at->name[(at->name_at + 3) & 0xff] : 0;

    (void)index;
    if (wanted == '*') {
        at->star_glob_at = ++at->glob_at;
        at->star_name_at = at->name_at;
    } else if (!has_next || next == '.') {
        at->matches = !has_next && !has_wanted;
        return 1;
    } else if (wanted == next) {
        at->glob_at++;
        at->name_at++;
    } else if (at->star_glob_at) {
        at->glob_at = at->star_glob_at;
        at->name_at = ++at->star_name_at;
    } else {
        return 1;
    }
    return 0;
}

struct name_walk {
    struct walk walk;
    struct glob_walk glob;
    struct name_rule_key key;
};

INLINE bool name_is_covered(struct glob_walk *glob, const struct kernel_rule *rule)
{
    __u32 end = rule->prefixlen / 8; /* the byte of the name that follows the rule's target */

    if (end - 3 == glob->name[0])
        return rule->shape == SHAPE_NAME || rule->shape == SHAPE_SUBTREE;
    if (glob->name[end & 0xff] != '.' || rule->shape == SHAPE_NAME)
        return false;
    if (rule->shape != SHAPE_GLOB)
        return true;
    /* Zeroes read from the map, not constants, or the verifier would try every step in turn. */
    *glob = (struct glob_walk){
        .rule = rule, .name = glob->name, .name_at = end - 2, .glob_at = rule->unused};
    bpf_loop(GLOB_STEPS_MAX, glob_step, glob, 0);
    return glob->matches;
}

static long name_step(__u32 index, struct name_walk *at)
{
    const struct kernel_rule *rule = walk_rule(&at->walk, &name_rules, &at->key.prefixlen);

    (void)index;
    if (!rule)
        return 1;
    at->key.prefixlen = rule->prefixlen - 1;
    return walk_past(&at->walk, rule, name_is_covered(&at->glob, rule));
}

GLOBAL __u32 match_name(const struct name *name, __u32 tag, __u32 protocol, __u32 port)
{
    struct name_walk at;

    if (!name || name->len == 0 || name->len > NAME_LEN_MAX)
        return 0;
    at.walk = (struct walk){.tag = tag, .protocol = protocol, .port = port};
    at.glob.name = (const __u8 *)name;
    name_rule_key_set(&at.key, name, tag);
    bpf_loop(WALK_STEPS_MAX, name_step, &at, 0);
    return walk_result(&at.walk);
}
