#include "compiler/granted_hosts.h"

#include "policies/judge.h"

#define HOSTS_MAX 256

_Static_assert(HOSTS_MAX <= GRANT_PAGES * GRANT_SLOTS, "they may all have one address");

/* Why a hosts entry is granted, in the order in which they get the room. */
enum need {
    NEED_SHUTS, /* a `!` name must shut its address, which would be open without it */
    NEED_ADMITS,
    NEED_LABELS, /* in audit mode, so that events can name it */
    NEED_NONE,
};

struct granted {
    const struct policy *policy;
    struct hosts *hosts;
};

static bool shuts_already(const struct granted *granted, const struct addr *addr, uint64_t denials)
{
    ARRAY_EACH (host, granted->hosts)
        if (addr_equal(&host->addr, addr) &&
            policy_match_name(granted->policy, host->name, 0, 0).denials == denials)
            return true;
    return false;
}

static enum need need_of(const struct granted *granted, const struct host *host, enum need now)
{
    const struct policy *policy = granted->policy;
    struct match match = policy_match_name(policy, host->name, 0, 0);
    bool is_listed = match.found & FOUND_ALLOW;

    /* A block list sends thousands of names to one address, and one of them will do. */
    if (match.denials &&
        policy_judge_address(policy, &host->addr, 0, 0).verdict.action != ACTION_REFUSE)
        return now == NEED_SHUTS &&
                       (is_listed || !shuts_already(granted, &host->addr, match.denials))
                   ? NEED_SHUTS
                   : NEED_NONE;
    return is_listed ? NEED_ADMITS : policy->audit ? NEED_LABELS : NEED_NONE;
}

static int add_hosts(const struct hosts *hosts, struct granted *granted, enum need need,
                     struct error *error)
{
    ARRAY_EACH (host, hosts) {
        if (host->is_barred || !name_is_plain(host->name) || need_of(granted, host, need) != need)
            continue;
        if (granted->hosts->count == HOSTS_MAX)
            return need == NEED_LABELS
                       ? 0
                       : fail(error, -EINVAL, "the policy lists over %d hosts entries", HOSTS_MAX);
        ARRAY_ADD(granted->hosts, (struct host){.name = xstrdup(host->name), .addr = host->addr});
    }
    return 0;
}

int granted_hosts_choose(const struct hosts *hosts, const struct policy *policy,
                         struct hosts *chosen, struct error *error)
{
    int err = 0;

    for (enum need need = 0; !err && need < NEED_NONE; need++)
        err = add_hosts(hosts, &(struct granted){policy, chosen}, need, error);
    return err;
}
