#include "loader/connections.h"

#include <bpf/bpf.h>
#include <netinet/tcp.h>

#include "loader/maps.h"
#include "loader/matching.h"

#define STATE(name) (1U << TCP_##name)
#define LIVE_STATES                                                                                \
    (STATE(ESTABLISHED) | STATE(SYN_SENT) | STATE(FIN_WAIT1) | STATE(FIN_WAIT2) |                  \
     STATE(CLOSE_WAIT) | STATE(CLOSING) | STATE(LAST_ACK))

struct search {
    struct sweep *sweep;
    uint64_t last_cgroup_id;
    bool owns_last;
    bool *has_listener; /* by TCP port, or NULL */
    /* The ports_of() each socket on the host's loopback that is not the sandbox's, in order. */
    struct ARRAY(uint32_t) strangers;
};

/* One connection, on its way to a verdict. The name that decides goes into `event`. */
struct trial {
    const struct kernel *kernel;
    const struct ruleset *ruleset;
    uint64_t now_ns;
    struct attempt attempt;
    struct evidence evidence;
    struct log_event *event;
};

static uint32_t found_for(const struct trial *trial, const char *chain)
{
    return matching_chain(trial->kernel, trial->ruleset, trial->now_ns, &trial->attempt, chain);
}

/* A name can be deleted under it, and its heir is then in the page as it is now. */
static void weigh_grant(struct trial *trial, uint64_t owner)
{
    const struct kernel *kernel = trial->kernel;
    struct grant grant;
    char chain[CHAIN_SIZE];

    for (size_t slot = 0, step = 0; slot < (size_t)ADDRESS_SLOTS && step < (size_t)SLOT_STEPS_MAX;
         step++) {
        struct grant_key key = {grant_page_owner(owner, slot / GRANT_SLOTS), trial->attempt.addr};
        size_t i = slot % GRANT_SLOTS;

        if (bpf_map_lookup_elem(kernel->grants, &key, &grant) || !grant.slots[i].name_id)
            return;
        if (!kernel_read_chain(kernel, owner, grant.slots[i].name_id, chain))
            continue;
        if (evidence_add(
                &trial->evidence, &trial->attempt,
                &(struct fact){.found = found_for(trial, chain), .guard = grant.guards[i]}))
            chain_next(chain, trial->event->name);
        if (i + 1 < GRANT_SLOTS && !grant.slots[i + 1].name_id)
            return;
        slot++;
    }
}

static void weigh_mark(struct trial *trial, const struct flow *mark)
{
    char name[NAME_LEN_MAX + 1];
    uint32_t found = found_for(trial, name_unpack(&mark->name, name));

    /* A shown name that is refused in itself is the one to report. */
    if (evidence_add_mark(&trial->evidence, &trial->attempt, found, mark->guard, mark->name_role) ||
        (trial->evidence.shows_name && (found & (FOUND_ALLOW | FOUND_DENY)) != FOUND_ALLOW))
        text_copy(trial->event->name, sizeof(trial->event->name), name);
}

static enum place place_of_peer(const struct sweep *sweep, const struct diag_socket *socket)
{
    const struct endpoint *peer = &socket->peer;
    bool on_loopback = addr_is_loopback(&peer->addr);

    if (sweep->has_dns_socket && on_loopback && is_service_port(sweep->config, peer->port) &&
        !addr_is_docker_dns(&peer->addr))
        return PLACE_OWN_DNS;
    /* The kernel lists no mark for a UDP socket, and goes on judging each of its packets. */
    if (on_loopback && !sweep->owns_netns &&
        (socket->mark ? socket->mark->state == FLOW_LOCAL
                      : socket->protocol == PROTOCOL_UDP && sweep->is_renewal))
        return PLACE_OWN_SOCKET;
    return place_of(peer->port, sweep->owns_netns &&
                                    (on_loopback || addr_equal(&peer->addr, &socket->local.addr)));
}

static bool is_brokers(const struct sweep *sweep, const struct diag_socket *socket)
{
    return sweep->broker_cgroup_id && socket->cgroup_id == sweep->broker_cgroup_id;
}

static bool is_quarantined(const struct sweep *sweep)
{
    return sweep->config->flags & CONFIG_QUARANTINED;
}

/* What the packet hook will say of the flow's next packet. A refusal is described in `event`. */
static bool passes(const struct sweep *sweep, const struct ruleset *ruleset,
                   const struct diag_socket *socket, const struct flow *admitted,
                   struct log_event *event)
{
    struct trial trial = {
        .kernel = sweep->kernel,
        .ruleset = ruleset,
        /* Of the rules before, it asks what they allowed while all were in force. */
        .now_ns = ruleset == sweep->ruleset ? boot_ns() : 0,
        .attempt = {.addr = socket->peer.addr,
                    .port = socket->peer.port,
                    .protocol = socket->protocol,
                    .place = place_of_peer(sweep, socket),
                    .way = is_brokers(sweep, socket) ? WAY_BROKERS : WAY_DIRECT,
                    .established = true,
                    .is_quarantined = is_quarantined(sweep)},
        .event = event};

    trial.evidence = evidence_start(
        &trial.attempt, matching_address(sweep->kernel, ruleset, trial.now_ns, &trial.attempt));
    if (evidence_needs_names(&trial.evidence,
                             !(ruleset->compiled->config_flags & CONFIG_DENIES_NO_NAME))) {
        weigh_grant(&trial, sweep->config->id);
        weigh_grant(&trial, ruleset->id);
        if (admitted && admitted->name.len)
            weigh_mark(&trial, admitted);
    }
    struct verdict verdict = verdict_of(&trial.attempt, &trial.evidence);

    event->reason = verdict.reason;
    event->guard = trial.evidence.guard;
    return verdict.action != ACTION_REFUSE;
}

static bool owns(struct search *search, uint64_t cgroup_id)
{
    if (cgroup_id != search->last_cgroup_id) {
        search->last_cgroup_id = cgroup_id;
        search->owns_last = search->sweep->owns_cgroup(search->sweep->config, cgroup_id);
    }
    return search->owns_last;
}

static bool was_allowed(const struct sweep *sweep, const struct victim *victim)
{
    struct log_event event = victim->event;

    return passes(sweep, sweep->before, &victim->socket, NULL, &event);
}

static void describe_by_mark(const struct flow *mark, struct log_event *event)
{
    if (!mark)
        return;
    event->pid = mark->caller.pid;
    memcpy(event->comm, mark->caller.comm, sizeof(event->comm) - 1);
    name_unpack(&mark->name, event->name);
}

static bool is_past_limit(const struct sweep *sweep, const struct diag_socket *socket,
                          const struct flow *mark)
{
    uint32_t charged =
        mark->ruleset == sweep->config->ruleset && mark->charged_for ? mark->charged : 0;

    /* The place comes first, since an old mark of a redirected stream has an address in `count`. */
    return place_of_peer(sweep, socket) == PLACE_OUTSIDE && mark->count.is_counted &&
           (sweep->spent & (charged | ((1U << sweep->config->total_limits) - 1)));
}

/* Both, since sockets with different peers can share a port. */
static uint32_t ports_of(const struct endpoint *from, const struct endpoint *to)
{
    return (uint32_t)from->port << 16 | to->port;
}

static int compare_ports(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint32_t));
}

/* It also ends what no policy judges: streams to the broker, and accepted connections. */
static bool is_cut_by_quarantine(const struct search *search, const struct diag_socket *socket,
                                 const struct flow *mark)
{
    enum place place = place_of_peer(search->sweep, socket);

    if (place == PLACE_OWN_DNS)
        return socket->peer.port == broker_port_of(search->sweep->config);
    if (place_is_local(place))
        return false;
    if (!addr_is_loopback(&socket->peer.addr) || (mark && mark->state != FLOW_INBOUND))
        return true;
    return search->strangers.at && socket->protocol == PROTOCOL_TCP &&
           bsearch(&(uint32_t){ports_of(&socket->peer, &socket->local)}, search->strangers.at,
                   search->strangers.count, sizeof(uint32_t), compare_ports);
}

static bool is_victim(struct search *search, struct victim *victim)
{
    const struct diag_socket *socket = &victim->socket;
    const struct sandbox_config *config = search->sweep->config;
    const struct flow *mark =
        socket->mark && socket->mark->epoch == config->epoch ? socket->mark : NULL;
    bool admitted = mark && mark->ruleset && mark->port == socket->peer.port &&
                    addr_equal(&mark->addr, &socket->peer.addr);

    if (mark && mark->state == FLOW_REFUSED)
        return victim->is_reported = true;
    if (is_quarantined(search->sweep) && (mark || owns(search, socket->cgroup_id)) &&
        is_cut_by_quarantine(search, socket, mark)) {
        victim->event.reason = REASON_QUARANTINED;
        describe_by_mark(mark, &victim->event);
        return true;
    }
    if (mark && is_past_limit(search->sweep, socket, mark)) {
        victim->event.reason = REASON_UPLOAD_LIMIT;
        name_unpack(&mark->name, victim->event.name);
        return true;
    }
    if (mark ? mark->state == FLOW_INBOUND || (admitted && mark->ruleset == config->ruleset)
             : !owns(search, socket->cgroup_id))
        return false;
    /* A newer socket that has not been admitted is still connecting, and the kernel judges it. */
    if (mark && mark->caller.pid && !admitted)
        return false;
    if (mark) {
        victim->event.pid = mark->caller.pid;
        memcpy(victim->event.comm, mark->caller.comm, sizeof(victim->event.comm) - 1);
    }
    if (!admitted && search->has_listener && search->has_listener[socket->local.port] &&
        socket->protocol == PROTOCOL_TCP && socket->state != TCP_SYN_SENT)
        return false; /* it counts as accepted */
    if (socket->protocol == PROTOCOL_UDP && !search->sweep->all_udp &&
        !was_allowed(search->sweep, victim))
        return false;
    victim->is_older = !admitted;
    return !passes(search->sweep, search->sweep->ruleset, socket, admitted ? mark : NULL,
                   &victim->event);
}

static void on_connection(const struct diag_socket *socket, void *arg)
{
    struct search *search = arg;
    struct sweep *sweep = search->sweep;
    struct victim victim = {.socket = *socket,
                            .event = {.has_addr = true,
                                      .aborted = true,
                                      .addr = socket->peer.addr,
                                      .port = socket->peer.port,
                                      .protocol = socket->protocol}};

    if (sweep->victims.count == SWEEP_VICTIMS_MAX || !is_victim(search, &victim))
        return;
    victim.socket.mark = NULL;
    ARRAY_ADD(&sweep->victims, victim);
}

static void on_listener(const struct diag_socket *listener, void *arg)
{
    const struct addr *at = &listener->local.addr;

    if (!addr_is_loopback(at) || at->words[3] == 0)
        ((struct search *)arg)->has_listener[listener->local.port] = true;
}

static void on_possible_stranger(const struct diag_socket *socket, void *arg)
{
    struct search *search = arg;

    if (addr_is_loopback(&socket->peer.addr) && !owns(search, socket->cgroup_id))
        ARRAY_ADD(&search->strangers, ports_of(&socket->local, &socket->peer));
}

static bool has_older(const struct sweep *sweep)
{
    for (size_t i = 0; i < sweep->victims.count; i++)
        if (sweep->victims.at[i].is_older)
            return true;
    return false;
}

int sweep_find(struct sweep *sweep, int diag)
{
    struct search search = {.sweep = sweep};
    struct diag_query live = {PROTOCOL_TCP, LIVE_STATES, sweep->kernel->flows, on_connection,
                              &search};
    struct diag_query listeners = {PROTOCOL_TCP, STATE(LISTEN), -1, on_listener, &search};
    struct diag_query peers = {PROTOCOL_TCP, LIVE_STATES, -1, on_possible_stranger, &search};
    AUTO_FREE bool *has_listener = NULL;
    int err = is_quarantined(sweep) && !sweep->owns_netns ? diag_list(diag, &peers) : 0;
    AUTO_FREE uint32_t *strangers = search.strangers.at;

    if (strangers)
        qsort(strangers, search.strangers.count, sizeof(*strangers), compare_ports);
    err = err ?: diag_list(diag, &live);
    /* Seldom: so the listeners are fetched only now, and the connections again. */
    if (!err && has_older(sweep)) {
        search.has_listener = has_listener = xcalloc(UINT16_MAX + 1, sizeof(bool));
        sweep->victims.count = 0;
        if (!(err = diag_list(diag, &listeners)))
            err = diag_list(diag, &live);
    }
    live.protocol = PROTOCOL_UDP;
    return err || !(sweep->all_udp || sweep->before) ? err : diag_list(diag, &live);
}
