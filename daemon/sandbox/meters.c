#include "daemon/sandbox/meters.h"

#include <sys/param.h>

#include "loader/usage.h"
#include "protocol/logfile.h"

/* Within one boot the time of day may jump, so it counts only once the boot's clock is gone. */
static uint64_t since_boot_s(const struct spending *spent)
{
    uint64_t booted = spent->boot == logfile_boot() ? spent->booted : boot_time_ns() / NS_PER_S;

    return spent->since ? (spent->since - booted) ?: 1 : 0;
}

/* The one that the kernel has for a limit, or would take. NULL if none is free. */
static struct meter *meter_of(struct meters *meters, uint64_t id)
{
    for (size_t probe = 0; probe < METERS_MAX; probe++) {
        struct meter *meter = &meters->at[(id + probe) % METERS_MAX];

        if (!meter->id || meter->id == id)
            return meter;
    }
    return NULL;
}

int meters_prepare(const struct sandbox *sandbox, const struct ruleset *ruleset,
                   struct error *error)
{
    const struct limits *limits = &ruleset->compiled->limits;
    struct meters meters;

    if (!limits->at[0].id)
        return 0;
    bool is_there = usage_meters(&postern.kernel, sandbox->config.id, &meters);

    for (size_t i = 0; !is_there && i < sandbox->spec.spent.count; i++) {
        const struct spending *spent = &sandbox->spec.spent.at[i];
        struct meter *meter = meter_of(&meters, spent->limit);

        if (meter)
            *meter = (struct meter){spent->limit, spent->used, since_boot_s(spent)};
    }
    for (size_t i = 0; i < LIMITS_MAX && limits->at[i].id; i++) {
        struct meter *meter = meter_of(&meters, limits->at[i].id);

        if (!meter)
            return fail(error, -ENOSPC,
                        "it has had %d different upload limits, and can have no more", METERS_MAX);
        meter->id = limits->at[i].id;
    }
    int err = is_there ? 0 : usage_add_meters(&postern.kernel, sandbox->config.id, &meters);

    return err ? fail_errno(error, err, "cannot add the counts of its upload limits") : 0;
}

bool meters_copy(uint64_t id, struct spec *spec)
{
    struct meters meters;
    uint64_t change = 0, booted = boot_time_ns() / NS_PER_S;
    bool is_of_other_boot = false;

    if (!usage_meters(&postern.kernel, id, &meters))
        return false;
    ARRAY_EACH (spent, &spec->spent) {
        change -= spent->used;
        is_of_other_boot |= spent->boot != logfile_boot();
    }
    spec->spent.count = 0;
    for (const struct meter *meter = meters.at; meter < meters.at + METERS_MAX; meter++) {
        change += meter->used;
        if (meter->used)
            ARRAY_ADD(&spec->spent, (struct spending){meter->id, meter->used,
                                                      meter->since_s ? meter->since_s + booted : 0,
                                                      logfile_boot(), booted});
    }
    return change != 0 || is_of_other_boot;
}

/* With what an ended period used left out. */
static struct meter read_meter(struct meters *meters, const struct limit *limit)
{
    const struct meter *meter = meter_of(meters, limit->id);

    return meter && !meter_has_lapsed(limit, meter->since_s, boot_ns() / NS_PER_S)
               ? *meter
               : (struct meter){0};
}

uint16_t meters_review(const struct sandbox *sandbox)
{
    struct meters meters;
    const struct compiled *compiled = sandbox->rules.ruleset->compiled;
    const struct limits *limits = &compiled->limits;
    uint64_t until_ns = 0;
    uint16_t spent = 0;

    if (limits->at[0].id)
        usage_meters(&postern.kernel, sandbox->config.id, &meters);
    for (int i = 0; i < LIMITS_MAX && limits->at[i].id; i++) {
        struct meter meter = read_meter(&meters, &limits->at[i]);
        uint64_t period_s = limits->at[i].period_s;

        if (meter.used <= limits->at[i].bytes)
            continue;
        spent |= 1U << i;
        if (i < (int)compiled->total_limits)
            until_ns = MAX(until_ns, period_s ? (meter.since_s + period_s) * NS_PER_S : UINT64_MAX);
    }
    postern.counters->slots[sandbox->slot].spent_until_ns = until_ns;
    return spent;
}

json_object *meters_describe(const struct sandbox *sandbox)
{
    const struct limits *limits = &sandbox->rules.ruleset->compiled->limits;
    json_object *used = json_new_array();
    struct meters meters;

    usage_meters(&postern.kernel, sandbox->config.id, &meters);
    for (int i = 0; i < LIMITS_MAX && limits->at[i].id; i++)
        json_push(used, must(json_object_new_uint64(read_meter(&meters, &limits->at[i]).used)));
    return used;
}
