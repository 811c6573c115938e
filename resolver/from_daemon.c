#include "resolver/from_daemon.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "base/file.h"
#include "policies/packed.h"
#include "resolver/grants/maps.h"
#include "resolver/grants/restore.h"
#include "resolver/serve/descriptors.h"
#include "resolver/serve/judge.h"
#include "resolver/serve/notice.h"
#include "resolver/serve/policies.h"
#include "resolver/serve/prime.h"
#include "resolver/to_daemon.h"
#include "resolver/upstream/servers.h"

#define MEMFD_SIZE_MAX (1U << 30)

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
    descriptors_budget(descriptors.rlim_cur);
    maps_open(take_fd(&fds->fd[0]), take_fd(&fds->fd[1]));
    int err = restore_tables();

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

/* A policy that does not load leaves its sandboxes with none, and the others served. */
static int set_policy(struct sandbox *sandbox, const struct link_message *message,
                      const struct message_fds *fds)
{
    struct policy policy = {0};

    if (fds->count == 0)
        return -EPROTO;
    if (!policies_have(message->policy)) {
        if (policy_read_compiled(&policy, fds->fd[0]))
            say("resolver: refusing every name, since a compiled policy is malformed");
        policies_add(message->policy, policy);
    }
    policies_give(sandbox, message->policy);
    sandbox->is_quarantined = message->is_quarantined;
    return 0;
}

static int add(const struct link_message *message, struct message_fds *fds)
{
    struct sandbox *sandbox = sandbox_find(message->sandbox);
    const struct dns_route *route = &message->route;
    size_t sockets = fds->count - 1 - (route->engine.port != 0);

    if ((sockets != 2 && sockets != 4) || message->slot >= resolver.limits.max_sandboxes ||
        route->count > LINK_UPSTREAMS_MAX)
        return -EPROTO;
    if (sandbox)
        sandbox_free(sandbox);
    sandbox = sandbox_new(message->sandbox, message->slot, fds->fd + 1, sockets);
    routing_start(&sandbox->routing, route, route->engine.port ? fds->fd[1 + sockets] : -1);
    fds->count = 1;
    sandbox->events_per_second = message->events_per_second;
    return set_policy(sandbox, message, fds);
}

/* For LINK_PRIME with a sandbox, and LINK_HOST_ADDRESSES without. */
static int take_addresses(struct sandbox *sandbox, uint32_t serial, const struct message_fds *fds)
{
    char *bytes = NULL;
    size_t len = 0;
    int err = read_memfd(fds, &bytes, &len);

    if (err)
        return err;
    if (sandbox)
        prime_start(sandbox, (struct addr *)bytes, len / sizeof(struct addr), serial);
    else
        judge_set_host_addresses((struct addr *)bytes, len / sizeof(struct addr));
    return 0;
}

/* The messages that are done when this returns. */
static int handle_now(struct sandbox *sandbox, const struct link_message *message,
                      struct message_fds *fds, struct error *error)
{
    switch (message->type) {
    case LINK_START:
        return start(message, fds, error);
    case LINK_UPSTREAMS:
        if (message->upstreams.count > LINK_UPSTREAMS_MAX)
            return -EPROTO;
        servers_set_hosts(message->upstreams.servers, message->upstreams.count);
        return 0;
    case LINK_HOST_ADDRESSES:
        return take_addresses(NULL, 0, fds);
    case LINK_ADD:
        return add(message, fds);
    case LINK_KEEP:
        if (sandbox)
            sandbox_free(sandbox);
        table_of(message->sandbox)->is_named = true;
        return 0;
    case LINK_RESTORED:
        restore_drop_orphans();
        return 0;
    case LINK_POLICY:
        return sandbox ? set_policy(sandbox, message, fds) : 0;
    case LINK_REMOVE:
        if (sandbox)
            sandbox_free(sandbox);
        table_free(table_of(message->sandbox));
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

int from_daemon_handle(const struct link_message *message, struct message_fds *fds,
                       struct error *error)
{
    struct sandbox *sandbox = sandbox_find(message->sandbox);
    int err;

    error->text[0] = '\0';
    if (!resolver.counters && message->type != LINK_START)
        err = -EPROTO;
    else if (message->type == LINK_PRIME && sandbox)
        err = take_addresses(sandbox, message->serial, fds);
    else if ((err = handle_now(sandbox, message, fds, error)) == 0)
        to_daemon_done(message->serial);
    if (err && !error->text[0])
        fail_errno(error, err, "cannot carry out a message of type %u", message->type);
    return err;
}
