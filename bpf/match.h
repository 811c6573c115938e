/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Gathers what a ruleset says of an address or a name.
 *
 * A trie returns only the longest match, so the walk asks again with a shorter key until no
 * target is left. Names are stored reversed, which makes a parent domain a prefix.
 * policies/ does the same in user space, and a property test holds the two together.
 */
#pragma once

/* loader/matching.c compiles this file too, with stand-ins for the maps. */
#ifdef __bpf__
#include "bpf/maps.h"
#endif

#define WALK_STEPS_MAX (1 << 21)
#define PATTERN_STEPS_MAX 8192

struct walk {
    __u32 tag;
    __u32 next;
    __u32 found;
    __u16 port;
    __u8 protocol;
    bool done;
};

/*
 * Global, so that the verifier cannot know what a walk starts with. Linux 6.1 follows a loop's
 * callback through its first step only, and deletes any branch that this step cannot take.
 */
GLOBAL int walk_start(struct walk *walk, __u32 tag, __u32 protocol, __u32 port)
{
    if (walk)
        *walk = (struct walk){.tag = tag, .protocol = protocol, .port = port};
    return 0;
}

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
        if (walk->port >= rule->port_min && walk->port <= rule->port_max)
            walk->found |=
                rule->protocols & walk->protocol ? rule->found : rule->found & FOUND_FOR_BROKER;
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
    struct address_walk at = {.key = {.prefixlen = 32 + 128, .tag = tag, .addr = *addr}};

    walk_start(&at.walk, tag, protocol, port);
    bpf_loop(WALK_STEPS_MAX, address_step, &at, 0);
    return walk_result(&at.walk);
}

/* Both positions move together; a mismatch lets the last star take one more character. */
struct pattern_walk {
    const struct kernel_rule *rule;
    const __u8 *name; /* a struct name, as bytes: the verifier can bound a byte's index */
    __u8 name_at, star_name_at;
    __u8 pattern_at, star_pattern_at; /* the latter is 0 before the first star */
    bool covers;
};

/* Zero past the end. */
INLINE __u8 char_at(const __u8 *name, __u8 at)
{
    return at < name[0] ? name[(at + 3) & 0xff] : 0;
}

/* Whether a rule covers a name that it spells out up to the character `next`. */
INLINE bool shape_covers(enum shape shape, __u8 next)
{
    return next == 0 ? shape != SHAPE_SUBDOMAINS : next == '.' && shape != SHAPE_NAME;
}

static long pattern_step(__u32 index, struct pattern_walk *at)
{
    __u32 position = at->pattern_at;
    bool is_spelt = position >= at->rule->pattern_len;

    barrier_var(position);
    __u8 wanted = is_spelt ? 0 : at->rule->pattern[position % PATTERN_LEN_MAX];
    __u8 next = char_at(at->name, at->name_at), taken = char_at(at->name, at->star_name_at);

    (void)index;
    if (is_spelt && shape_covers(at->rule->shape, next)) {
        at->covers = true;
        return 1;
    }
    if (wanted == '*') {
        at->star_pattern_at = ++at->pattern_at;
        at->star_name_at = at->name_at;
    } else if (wanted && wanted == next) {
        at->pattern_at++;
        at->name_at++;
    } else if (at->star_pattern_at && taken && taken != '.') {
        at->pattern_at = at->star_pattern_at;
        at->name_at = ++at->star_name_at;
    } else {
        return 1;
    }
    return 0;
}

struct name_walk {
    struct walk walk;
    struct pattern_walk pattern;
    struct name_rule_key key;
};

INLINE bool name_is_covered(struct pattern_walk *at, const struct kernel_rule *rule)
{
    __u8 keyed = rule->prefixlen / 8 - 3;

    if (!rule->pattern_len)
        return shape_covers(rule->shape, char_at(at->name, keyed));
    at->rule = rule;
    at->name_at = at->star_name_at = keyed;
    /* Not constants, for the reason at walk_start(). */
    at->pattern_at = at->star_pattern_at = rule->zero;
    at->covers = false;
    bpf_loop(PATTERN_STEPS_MAX, pattern_step, at, 0);
    return at->covers;
}

static long name_step(__u32 index, struct name_walk *at)
{
    const struct kernel_rule *rule = walk_rule(&at->walk, &name_rules, &at->key.prefixlen);

    (void)index;
    if (!rule)
        return 1;
    at->key.prefixlen = rule->prefixlen - 1;
    return walk_past(&at->walk, rule, name_is_covered(&at->pattern, rule));
}

GLOBAL __u32 match_name(const struct name *name, __u32 tag, __u32 protocol, __u32 port)
{
    struct name_walk at;

    if (!name || name->len == 0 || name->len > NAME_LEN_MAX)
        return 0;
    walk_start(&at.walk, tag, protocol, port);
    at.pattern.name = (const __u8 *)name;
    name_rule_key_set(&at.key, name, tag);
    bpf_loop(WALK_STEPS_MAX, name_step, &at, 0);
    return walk_result(&at.walk);
}
