#include "broker/kernel.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

#define NOTE_SECONDS 120

/* Without libbpf, which would bring two more libraries into each sandbox's broker. */
static long call_map(int command, int map, const void *key, const void *value)
{
    union bpf_attr call;

    memset(&call, 0, sizeof(call));
    call.map_fd = (uint32_t)map;
    call.key = (uintptr_t)key;
    call.value = (uintptr_t)value;
    return syscall(SYS_bpf, command, &call, sizeof(call));
}

bool kernel_take_note(const struct endpoint *peer, struct broker_note *note)
{
    struct number_key key = broker_note_key(broker.epoch, peer->port);

    return call_map(BPF_MAP_LOOKUP_ELEM, broker.notes, &key, note) == 0 &&
           note->client_port == peer->port && addr_equal(&note->client, &peer->addr) &&
           call_map(BPF_MAP_DELETE_ELEM, broker.notes, &key, NULL) == 0 &&
           boot_ns() - note->at_ns < NOTE_SECONDS * NS_PER_S;
}

int kernel_connect(const struct endpoint *to, const struct purpose *purpose)
{
    struct sockaddr_storage address;
    socklen_t len = endpoint_to_sockaddr(to, &address);
    AUTO_FD int fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 ||
        ((purpose->is_proxied || purpose->needs_grant) &&
         call_map(BPF_MAP_UPDATE_ELEM, broker.purposes, &fd, purpose) < 0) ||
        (connect(fd, (struct sockaddr *)&address, len) < 0 && errno != EINPROGRESS))
        return -errno;
    return take_fd(&fd);
}
