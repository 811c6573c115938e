#include "resolver/orders.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "base/file.h"
#include "resolver/facts.h"
#include "resolver/judge.h"
#include "resolver/lookup.h"
#include "resolver/notice.h"
#include "resolver/prime.h"
#include "resolver/restore.h"
#include "resolver/share.h"
#include "resolver/uplink.h"

#define MEMFD_SIZE_MAX (1U << 30)
#define ENGINELESS_NS NS_PER_S /* spares the daemon a request for each query */

static int start(const struct link_message *message, struct message_fds *fds, struct error *error)
{
    size_t size = sizeof(struct dns_counters) +
                  message->limits.max_sandboxes * sizeof(struct dns_sandbox_counters);
    struct rlimit descriptors;

    if (fds->count != 3 || resolver.counters)
        return -EPROTO;
    void *counters = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fds->fd[2], 0);

    if (counters == MAP_FAILED || getrlimit(RLIMIT_NOFILE, &descriptors) < 0)
        return fail_errno(error, -errno, "cannot start");
    resolver.counters = counters;
    resolver.counters->cache_entries = resolver.counters->cache_bytes = 0;
    resolver.limits = message->limits;
    share_init(descriptors.rlim_cur);
    facts_open(take_fd(&fds->fd[0]), take_fd(&fds->fd[1]));
    int err = restore_ledgers();

    return err ? fail_errno(error, err, "cannot read the grants back") : 0;
}

static int read_memfd(const struct message_fds *fds, char **text, size_t *len)
{
    if (fds->count == 0)
        return -EPROTO;
    if (lseek(fds->fd[0], 0, SEEK_SET) < 0)
        return -errno;
    return file_read_fd(fds->fd[0], MEMFD_SIZE_MAX, text, len);
}

/* A policy that does not load leaves its sandbox with none, and the other sandboxes served. */
static int set_policy(struct tenant *tenant, const struct message_fds *fds)
{
    AUTO_FREE char *text = NULL;
    struct error error;
    int err = read_memfd(fds, &text, NULL);

    if (err)
        return err;
    policy_free(&tenant->policy);
    tenant->policy = (struct policy){0};
    if (policy_load(&tenant->policy, text, &error) == 0)
        return 0;
    say("resolver: refusing every name in cgroup %llu: %s", (unsigned long long)tenant->id,
        error.text);
    policy_free(&tenant->policy);
    tenant->policy = (struct policy){0};
    policy_seal(&tenant->policy);
    return 0;
}

static int add(const struct link_message *message, struct message_fds *fds)
{
    struct tenant *tenant = tenant_find(message->sandbox);

    if ((fds->count != 3 && fds->count != 5) || message->slot >= resolver.limits.max_sandboxes)
        return -EPROTO;
    if (tenant)
        tenant_free(tenant);
    tenant = tenant_new(message->sandbox, message->slot, fds->fd + 1, fds->count - 1);
    fds->count = 1;
    tenant->events_per_second = message->events_per_second;
    return set_policy(tenant, fds);
}

/* For LINK_PRIME with a tenant, and LINK_HOST_ADDRESSES without. */
static int take_addresses(struct tenant *tenant, uint32_t serial, const struct message_fds *fds)
{
    char *bytes = NULL;
    size_t len = 0;
    int err = read_memfd(fds, &bytes, &len);

    if (err)
        return err;
    if (tenant)
        prime_start(tenant, (struct addr *)bytes, len / sizeof(struct addr), serial);
    else
        judge_set_host_addresses((struct addr *)bytes, len / sizeof(struct addr));
    return 0;
}

static int take_engine_socket(struct tenant *tenant, const struct link_message *message,
                              struct message_fds *fds)
{
    int fd = fds->count ? take_fd(&fds->fd[0]) : -1;

    if (tenant && fd < 0 && !message->error)
        tenant->engineless_until_ns = resolver.now_ns + ENGINELESS_NS;
    lookup_engine_socket(message->serial, fd, message->error);
    return 0;
}

/* The orders that are done when this returns. */
static int obey_now(struct tenant *tenant, const struct link_message *message,
                    struct message_fds *fds, struct error *error)
{
    switch (message->type) {
    case LINK_START:
        return start(message, fds, error);
    case LINK_UPSTREAMS:
        if (message->upstreams.count > LINK_UPSTREAMS_MAX)
            return -EPROTO;
        lookup_set_upstreams(message->upstreams.servers, message->upstreams.count);
        return 0;
    case LINK_HOST_ADDRESSES:
        return take_addresses(NULL, 0, fds);
    case LINK_ADD:
        return add(message, fds);
    case LINK_KEEP:
        ledger_of(message->sandbox)->is_named = true;
        return 0;
    case LINK_RESTORED:
        restore_drop_orphans();
        return 0;
    case LINK_POLICY:
        return tenant ? set_policy(tenant, fds) : 0;
    case LINK_REMOVE:
        if (tenant)
            tenant_free(tenant);
        ledger_free(ledger_of(message->sandbox));
        return 0;
    case LINK_SYNC:
        notice_flush();
        return 0;
    case LINK_PRIME: /* of a sandbox that is not served */
        return 0;
    default:
        return -EPROTO;
    }
}

int orders_obey(const struct link_message *message, struct message_fds *fds, struct error *error)
{
    struct tenant *tenant = tenant_find(message->sandbox);
    int err;

    error->text[0] = '\0';
    if (!resolver.counters && message->type != LINK_START)
        err = -EPROTO;
    else if (message->type == LINK_ENGINE_SOCKET)
        err = take_engine_socket(tenant, message, fds);
    else if (message->type == LINK_PRIME && tenant)
        err = take_addresses(tenant, message->serial, fds);
    else if ((err = obey_now(tenant, message, fds, error)) == 0)
        uplink_done(message->serial);
    if (err && !error->text[0])
        fail_errno(error, err, "cannot carry out a message of type %u", message->type);
    return err;
}
