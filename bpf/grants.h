/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reads the names that a sandbox was told are at an address, while the resolver changes them.
 *
 * A hash map reuses the memory of a replaced entry at once, even under a program that still reads
 * it, and may soon use it for the same key again. So no pointer shows that a page stood still.
 * Instead each slot is read before its name is used and again after, and counts only if the two
 * agree. A name's number is not used twice, so the name stood still too. The resolver's part is
 * told at struct grant: whoever reads the slots in order misses no name.
 */
#pragma once

#include "bpf/maps.h"

#define NS_PER_S 1000000000ULL

#define SECONDS_LEFT_MAX 0xffff

/* All that matters of a slot, in one register. */
union slot {
    struct {
        __u32 name_id;      /* 0 if it is empty */
        __u16 seconds_left; /* 0 once it has expired, and at most SECONDS_LEFT_MAX */
        __u8 guard;
        __u8 is_last;
    };
    __u64 whole;
};

static __noinline const struct name *name_find(__u64 owner, __u32 id, __u32 step)
{
    return id ? bpf_map_lookup_elem(&names, &(struct name_key){owner, id, step}) : NULL;
}

static __noinline const struct grant *grant_find(__u64 owner, __u32 page, const struct addr *addr)
{
    return bpf_map_lookup_elem(&grants, &(struct grant_key){grant_page_owner(owner, page), *addr});
}

/* Returns the whole of a union slot. `number` counts through the pages. */
static __noinline __u64 slot_read(__u64 owner, __u32 number, const struct addr *addr, __u32 now_s)
{
    const struct grant *grant = grant_find(owner, number / GRANT_SLOTS, addr);
    __u64 at = number % GRANT_SLOTS, next = (number + 1) % GRANT_SLOTS;
    union slot slot = {.whole = 0};

    if (!grant)
        return 0;
    __u32 expires_s = grant->slots[at].expires_s, left = expires_s > now_s ? expires_s - now_s : 0;

    slot.name_id = grant->slots[at].name_id;
    slot.guard = grant->guards[at];
    slot.seconds_left = left < SECONDS_LEFT_MAX ? left : SECONDS_LEFT_MAX;
    slot.is_last = next && !grant->slots[next].name_id;
    return slot.whole;
}

/* The number of the slot to read after this one, or ADDRESS_SLOTS at the end. */
INLINE __u32 slot_after(union slot slot, __u32 number)
{
    return slot.name_id && !slot.is_last ? number + 1 : ADDRESS_SLOTS;
}
