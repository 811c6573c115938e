/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Upload limits. A ruleset has the limits, and each sandbox its own meters, which outlast edits.
 * What would pass a limit is refused, and leaves the meter past it: from then on all is.
 */
#pragma once

#include "bpf/report.h"

/* Returns whether the bytes fit. With no meter free, none do. */
GLOBAL int meter_add(struct meters *all, const struct limit *limit, __u32 bytes)
{
    if (!all || !limit || !limit->id)
        return limit && !limit->id;
#pragma nounroll
    for (__u32 probe = 0; probe < METERS_MAX; probe++) {
        struct meter *meter = &all->at[(limit->id + probe) % METERS_MAX];

        if (!meter->id)
            __sync_val_compare_and_swap(&meter->id, 0, limit->id);
        if (meter->id != limit->id)
            continue;
        __u64 since_s = meter->since_s, used = meter->used;
        __u64 now_s = limit->period_s ? bpf_ktime_get_boot_ns() / NS_PER_S : 0;

        /* Less what was used, not zero: another CPU may be adding to the new period already. */
        if (limit->period_s && (!since_s || meter_has_lapsed(limit, since_s, now_s)) &&
            __sync_val_compare_and_swap(&meter->since_s, since_s, now_s) == since_s)
            __sync_fetch_and_add(&meter->used, -used);
        return meter->used <= limit->bytes &&
               __sync_fetch_and_add(&meter->used, bytes) + bytes <= limit->bytes;
    }
    return false;
}

/* Counts bytes against each limit of `mask`, unless one is used up. Returns whether they may go. */
GLOBAL int spend(const struct sandbox_config *sandbox, __u32 mask, __u32 bytes)
{
    if (!sandbox || !mask)
        return !mask;
    struct number_key key = number_key(sandbox->ruleset);
    const struct limits *own = bpf_map_lookup_elem(&limits, &key);

    key = number_key(sandbox->id);
    struct meters *all = bpf_map_lookup_elem(&meters, &key);

    if (!own || !all)
        return false;
    /* First with no bytes, or trying a spent limit again and again would use up the others. */
#pragma nounroll
    for (__u32 step = mask & (mask - 1) ? 0 : LIMITS_MAX; step < 2 * LIMITS_MAX; step++)
        if ((mask >> step % LIMITS_MAX & 1) &&
            !meter_add(all, &own->at[step % LIMITS_MAX], step < LIMITS_MAX ? 0 : bytes))
            return false;
    return true;
}

INLINE bool is_limited(const struct sandbox_config *sandbox)
{
    return sandbox->flags & CONFIG_LIMITED;
}

/* Beside the limits of `mask`, those on all that the sandbox sends. */
INLINE bool may_send(const struct sandbox_config *sandbox, __u32 mask, __u32 bytes)
{
    return !is_limited(sandbox) ||
           spend(sandbox, mask | ((1U << (sandbox->total_limits & 31)) - 1), bytes);
}

INLINE __u32 limits_of_name(const struct sandbox_config *sandbox, const struct attempt *attempt,
                            const struct name *name)
{
    return found_for_name(sandbox, attempt, name) >> FOUND_LIMITS_SHIFT;
}

/* The daemon then ends the other connections under that limit too. */
INLINE void refuse_upload(const struct sandbox_config *sandbox, struct judgement *judgement)
{
    judgement->verdict = (struct verdict){.reason = REASON_UPLOAD_LIMIT};
    judgement->is_opening = false;
    ask_for_abort(sandbox);
}
