#include "loader/received.h"

#include <bpf/bpf.h>
#include <netinet/tcp.h>

#include "loader/diag.h"
#include "loader/netns.h"

/* In any other, the socket has sent something since its last byte arrived, or has ended. */
#define RECEIVING_STATES                                                                           \
    (1U << TCP_ESTABLISHED | 1U << TCP_FIN_WAIT1 | 1U << TCP_FIN_WAIT2 | 1U << TCP_CLOSE_WAIT)

struct counting {
    const struct kernel *kernel;
    const struct sandbox_config *config;
    int diag;
    uint64_t asked_ns;
};

/* By then TCP has acknowledged all that came before, and so a sandbox cannot drag this out. */
bool received_is_counted(uint64_t asked_ns)
{
    return boot_ns() - asked_ns > NS_PER_S / 4;
}

static void on_stream(const struct diag_socket *socket, void *arg)
{
    const struct counting *counting = arg;

    if (!socket->mark || socket->mark->epoch != counting->config->epoch ||
        received_is_counted(counting->asked_ns))
        return;
    struct count_request request = {*counting->config, .is_v4 = addr_is_v4(&socket->peer.addr)};
    size_t words = request.is_v4 ? 1 : 4;
    __be16 ports[] = {socket->id.idiag_dport, socket->id.idiag_sport};
    struct __sk_buff context = {.ifindex = socket->id.idiag_if}; /* it may be bound to a device */
    LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = &request, .data_size_in = sizeof(request),
                .ctx_in = &context, .ctx_size_in = sizeof(context));

    memcpy(request.tuple, socket->peer.addr.words + 4 - words, 4 * words);
    memcpy(request.tuple + words, socket->local.addr.words + 4 - words, 4 * words);
    memcpy(request.tuple + 2 * words, ports, sizeof(ports));
    bpf_prog_test_run_opts(counting->kernel->programs[PROGRAM_RECEIVED].fd, &options);
}

static int count_all(void *arg)
{
    const struct counting *counting = arg;

    return diag_list(counting->diag, &(struct diag_query){PROTOCOL_TCP, RECEIVING_STATES,
                                                          counting->kernel->flows, on_stream, arg});
}

int received_count(const struct kernel *kernel, const struct sandbox_config *config, int netns,
                   uint64_t asked_ns)
{
    AUTO_FD int diag = diag_open(netns);

    return diag < 0
               ? diag
               : netns_call(netns, count_all, &(struct counting){kernel, config, diag, asked_ns});
}
