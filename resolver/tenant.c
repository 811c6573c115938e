#include "resolver/tenant.h"

#include "resolver/notice.h"
#include "resolver/prime.h"
#include "resolver/serve.h"
#include "resolver/tcp.h"
#include "resolver/tree.h"
#include "resolver/udp.h"

#define ALIASES_MAX 256
#define FORWARDED_MAX 1024

static void *tenants;

struct tenant *tenant_new(uint64_t id, uint32_t slot, const int *fds, size_t fd_count)
{
    struct tenant *tenant = xcalloc(1, sizeof(*tenant));

    tenant->id = id;
    tenant->counters = &resolver.counters->slots[slot];
    tenant->ledger = ledger_of(id);
    tenant->ledger->is_named = true;
    ledger_count_in(tenant->ledger, tenant->counters);
    recent_init(&tenant->aliases, ALIASES_MAX);
    recent_init(&tenant->forwarded, FORWARDED_MAX);
    TAILQ_INIT(&tenant->connections);
    TAILQ_INIT(&tenant->notices);
    for (size_t i = 0; i < fd_count; i++)
        tenant->sockets[i] = resolver_watch(fds[i], i % 2 ? tcp_accept : udp_receive, tenant);
    tree_add(&tenants, tenant, tree_by_id);
    return tenant;
}

struct tenant *tenant_find(uint64_t id)
{
    return tree_find(&tenants, &id, tree_by_id);
}

void tenant_free(struct tenant *tenant)
{
    prime_stop(tenant);
    tcp_close_all(tenant);
    serve_cancel(tenant, NULL);
    notice_finish(tenant);
    for (size_t i = 0; i < TENANT_SOCKETS && tenant->sockets[i]; i++) {
        int fd = event_get_fd(tenant->sockets[i]);

        event_free(tenant->sockets[i]);
        close(fd);
    }
    recent_clear(&tenant->aliases);
    recent_clear(&tenant->forwarded);
    policy_free(&tenant->policy);
    ledger_count_in(tenant->ledger, NULL);
    tree_remove(&tenants, tenant, tree_by_id);
    free(tenant);
}
