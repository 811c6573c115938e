#include "broker/kernel.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

/* Without libbpf, which would bring two more libraries into each sandbox's broker. */
static long set_purpose(int fd, const struct purpose *purpose)
{
    union bpf_attr call;

    memset(&call, 0, sizeof(call));
    call.map_fd = (uint32_t)broker.purposes;
    call.key = (uintptr_t)&fd;
    call.value = (uintptr_t)purpose;
    return syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &call, sizeof(call));
}

/* The hook of bpf/notes.h answers, for a socket that was made in the broker's cgroup. */
bool kernel_take_note(const struct endpoint *peer, struct broker_note *note)
{
    static int asker = -1;

    if (asker < 0)
        asker = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return getsockopt(asker, NOTE_LEVEL, (int)note_number(&peer->addr, peer->port), note,
                      &(socklen_t){sizeof(*note)}) == 0 &&
           note->client_port == peer->port && addr_equal(&note->client, &peer->addr);
}

int kernel_connect(const struct endpoint *to, const struct purpose *purpose)
{
    struct sockaddr_storage address;
    socklen_t len = endpoint_to_sockaddr(to, &address);
    AUTO_FD int fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || ((purpose->is_proxied || purpose->needs_grant) && set_purpose(fd, purpose) < 0) ||
        (connect(fd, (struct sockaddr *)&address, len) < 0 && errno != EINPROGRESS))
        return -errno;
    return take_fd(&fd);
}
