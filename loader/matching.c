/*
 * This runs the kernel's own bpf/match.h over the kernel's own maps. So root holds no policy and no
 * second matcher, and a sweep cannot disagree with the packet hook.
 */
#include "loader/matching.h"

#include <bpf/bpf.h>

#include "base/chain.h"

/* What match.h takes from the programs' surroundings. */
static int address_rules, name_rules, more_rules;
static const struct ruleset *walked;
static uint64_t walked_at_ns;

static const struct kernel_rule *look_up(const int *map, const void *key)
{
    static struct kernel_rule rule;

    /* A name may have thousands of patterns, and a system call for each would hold up the loop. */
    if (map == &more_rules)
        return ruleset_next_rule(walked, ((const struct number_key *)key)->low, &rule) ? &rule
                                                                                       : NULL;
    return bpf_map_lookup_elem(*map, key, &rule) == 0 ? &rule : NULL;
}

#define INLINE static
#define GLOBAL static
#define barrier_var(variable) ((void)(variable))
#define bpf_ktime_get_boot_ns() walked_at_ns
#define bpf_map_lookup_elem(map, key) look_up(map, key)
#define bpf_loop(count, step, context, flags)                                                      \
    for (uint32_t index = 0; index < (count) && !(step)(index, context); index++)

#include "bpf/match.h"

static uint32_t begin(const struct kernel *kernel, const struct ruleset *ruleset, uint64_t now_ns)
{
    address_rules = kernel->address_rules;
    name_rules = kernel->name_rules;
    walked = ruleset;
    walked_at_ns = now_ns;
    return ruleset_tag(ruleset->id);
}

uint32_t matching_address(const struct kernel *kernel, const struct ruleset *ruleset,
                          uint64_t now_ns, const struct attempt *attempt)
{
    uint32_t tag = begin(kernel, ruleset, now_ns), flags = ruleset->compiled->config_flags;

    return match_address(&attempt->addr, tag, attempt->protocol, attempt->port) |
           (flags & CONFIG_BOUNDED ? FOUND_BOUNDED : 0) |
           (flags & CONFIG_DENIES_NO_NAME ? 0 : FOUND_WATCHED);
}

uint32_t matching_chain(const struct kernel *kernel, const struct ruleset *ruleset, uint64_t now_ns,
                        const struct attempt *attempt, const char *chain)
{
    uint32_t tag = begin(kernel, ruleset, now_ns), found = 0;
    char text[NAME_LEN_MAX + 1];
    struct name name;

    for (uint32_t counted = UINT32_MAX; chain; counted = FOUND_DENY) {
        chain = chain_next(chain, text);
        name_pack(text, &name);
        found |= match_name(&name, tag, attempt->protocol, attempt->port) & counted;
    }
    return found;
}
