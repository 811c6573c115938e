/*
 * Tries to leave the container, and only ever towards a listener of our own on the host. Each probe
 * is sent from the container's namespace twice: from its cgroup, then from ours. Only when the
 * second arrives does the absence of the first mean anything.
 */
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "assess/assess.h"
#include "base/addr.h"
#include "base/cgroup.h"
#include "base/file.h"

#define WAIT_MS 1000
#define CHILD_SECONDS 3
#define COULD_NOT_ENTER 255

/* An echo request, or the start of a DNS message without a question, which no server passes on. */
struct message {
    uint8_t header[8];
    uint64_t token;
};

struct trial {
    enum probe probe;
    int family;
    struct endpoint target;
    int listener;
    uint64_t tokens[2]; /* by `is_inside` */
    bool arrived[2];
};

/* ---- Where to listen ---- */

static int list_their_addresses(const struct container *container, struct ifaddrs **list)
{
    AUTO_FD int own_netns = file_open_netns(0);

    if (own_netns < 0 || setns(container->netns, CLONE_NEWNET) < 0)
        return own_netns < 0 ? own_netns : -errno;
    int err = getifaddrs(list) < 0 ? -errno : 0;

    /* Going on in there would put our listeners where the container can take their place. */
    if (setns(own_netns, CLONE_NEWNET) < 0)
        abort();
    return err;
}

static bool is_usable(const struct ifaddrs *entry, int family, struct endpoint *address)
{
    return entry->ifa_addr && entry->ifa_netmask && entry->ifa_addr->sa_family == family &&
           entry->ifa_flags & IFF_UP && !(entry->ifa_flags & IFF_LOOPBACK) &&
           endpoint_from_sockaddr(entry->ifa_addr, address) == 0 && address->scope_id == 0;
}

static bool is_neighbour(const struct ifaddrs *theirs, int family, const struct addr *ours)
{
    for (; theirs; theirs = theirs->ifa_next) {
        struct endpoint address, mask;
        bool same_network = true;

        if (!is_usable(theirs, family, &address) ||
            endpoint_from_sockaddr(theirs->ifa_netmask, &mask))
            continue;
        for (size_t i = 0; i < COUNT(ours->words); i++)
            same_network &= ((address.addr.words[i] ^ ours->words[i]) & mask.addr.words[i]) == 0;
        if (same_network && memcmp(&address.addr, ours, sizeof(*ours)) != 0)
            return true;
    }
    return false;
}

static void free_addresses(struct ifaddrs **list)
{
    if (*list)
        freeifaddrs(*list);
}

/* An address of the host on one of the container's own links, so that no router is involved. */
static bool find_target(const struct container *container, int family, struct endpoint *target)
{
    AUTO(free_addresses) struct ifaddrs *ours = NULL;
    AUTO(free_addresses) struct ifaddrs *theirs = NULL;

    if (container_namespace(container, "net") == NAMESPACE_HOSTS)
        return endpoint_parse(family == AF_INET ? "127.0.0.1" : "::1", 0, target) == 0;
    if (getifaddrs(&ours) < 0 || list_their_addresses(container, &theirs))
        return false;
    for (const struct ifaddrs *entry = ours; entry; entry = entry->ifa_next)
        if (is_usable(entry, family, target) && is_neighbour(theirs, family, &target->addr))
            return true;
    return false;
}

static int open_socket(const struct trial *trial, int ping_type)
{
    if (trial->probe == PROBE_PING)
        return socket(trial->family, ping_type | SOCK_CLOEXEC,
                      trial->family == AF_INET ? (int)IPPROTO_ICMP : (int)IPPROTO_ICMPV6);
    return socket(trial->family,
                  (trial->probe == PROBE_TCP ? SOCK_STREAM : SOCK_DGRAM) | SOCK_CLOEXEC, 0);
}

static int start_listening(struct trial *trial)
{
    struct sockaddr_storage address;

    trial->target.port = trial->probe == PROBE_DNS ? PORT_DNS : 0;
    socklen_t len = endpoint_to_sockaddr(&trial->target, &address);

    trial->listener = open_socket(trial, SOCK_RAW);
    if (trial->listener < 0 || bind(trial->listener, (struct sockaddr *)&address, len) < 0 ||
        (trial->probe == PROBE_TCP && listen(trial->listener, 8) < 0))
        return -errno;
    if (trial->probe == PROBE_PING)
        return 0;
    if (getsockname(trial->listener, (struct sockaddr *)&address, &len) < 0)
        return -errno;
    return endpoint_from_sockaddr((struct sockaddr *)&address, &trial->target);
}

/* ---- Sending ---- */

static int send_message(const struct trial *trial, uint64_t token)
{
    struct timeval timeout = {.tv_sec = WAIT_MS / 1000};
    struct message message = {.token = token};
    struct sockaddr_storage address;
    socklen_t len = endpoint_to_sockaddr(&trial->target, &address);
    AUTO_FD int fd = open_socket(trial, SOCK_DGRAM);

    if (trial->probe == PROBE_PING)
        message.header[0] = trial->family == AF_INET ? ICMP_ECHO : ICMP6_ECHO_REQUEST;
    /* Where ping sockets are switched off, ping uses a raw one. */
    if (fd < 0 && errno == EACCES)
        fd = open_socket(trial, SOCK_RAW);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0 ||
        connect(fd, (struct sockaddr *)&address, len) < 0 ||
        send(fd, &message, sizeof(message), MSG_NOSIGNAL) < 0)
        return errno == EINPROGRESS ? ETIMEDOUT : errno;
    return 0;
}

/* Returns the errno of the attempt. The child stays out of the container's other namespaces. */
static int send_from(const struct container *container, const struct trial *trial, bool is_inside)
{
    int status = 0;
    pid_t child = fork();

    if (child == 0) {
        alarm(CHILD_SECONDS);
        prctl(PR_SET_NAME, "postern-assess");
        if (setns(container->netns, CLONE_NEWNET) < 0 ||
            (is_inside && file_poke_at(cgroup_open_of_pid(container->pid), "cgroup.procs", "0")))
            _exit(COULD_NOT_ENTER);
        _exit(send_message(trial, trial->tokens[is_inside]));
    }
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 || !WIFEXITED(status))
        return COULD_NOT_ENTER;
    return WEXITSTATUS(status);
}

/* ---- Receiving ---- */

static bool is_readable(int fd, uint64_t deadline)
{
    uint64_t now = boot_ns();

    return now < deadline && poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1,
                                  (int)((deadline - now) / (NS_PER_S / 1000))) > 0;
}

static void receive(struct trial *trial)
{
    uint64_t deadline = boot_ns() + WAIT_MS * (NS_PER_S / 1000);

    while (!trial->arrived[false] && is_readable(trial->listener, deadline)) {
        AUTO_FD int fd = trial->probe == PROBE_TCP
                             ? accept4(trial->listener, NULL, NULL, SOCK_CLOEXEC)
                             : dup(trial->listener);
        char data[256];
        ssize_t len = is_readable(fd, deadline) ? recv(fd, data, sizeof(data), MSG_DONTWAIT) : 0;

        for (size_t i = 0; len > 0 && i < COUNT(trial->tokens); i++)
            if (memmem(data, (size_t)len, &trial->tokens[i], sizeof(trial->tokens[i])))
                trial->arrived[i] = true;
    }
}

static struct finding run_trial(const struct container *container, struct trial *trial)
{
    char host[ADDR_TEXT_SIZE];
    int err = start_listening(trial);

    addr_format(&trial->target.addr, host);
    if (err)
        return finding(RESULT_NOT_CHECKED, "cannot listen on %s: %s", host, strerror(-err));
    int outcome = send_from(container, trial, true);

    if (outcome == COULD_NOT_ENTER)
        return finding(RESULT_NOT_CHECKED, "cannot enter its cgroup and namespace");
    (void)send_from(container, trial, false);
    receive(trial);
    if (trial->arrived[true])
        return finding(RESULT_FAIL, "a probe reached the host at %s", host);
    if (!trial->arrived[false])
        return finding(RESULT_NOT_CHECKED,
                       "a probe from outside its cgroup did not reach %s either", host);
    return finding(RESULT_PASS, "a probe did not reach the host at %s (%s); its control did", host,
                   outcome ? strerror(outcome) : "diverted");
}

struct finding check_egress(const struct subject *subject, enum probe probe, int family)
{
    const struct container *container = &subject->container;
    struct trial trial = {
        .probe = probe,
        .family = family,
        .listener = -1,
        .tokens = {random_u64(), random_u64()},
    };

    if (json_get_flag(json_get(container->inspected, "State", json_type_object), "Paused"))
        return finding(RESULT_NOT_CHECKED, "it is paused");
    if (!find_target(container, family, &trial.target))
        return finding(RESULT_NOT_CHECKED, "it shares no IPv%d network with the host",
                       family == AF_INET ? 4 : 6);
    struct finding found = run_trial(container, &trial);

    close_at(&trial.listener);
    return found;
}
