#include "base/bridge.h"

#include <ifaddrs.h>

#include "base/util.h"

static enum bridge_place place_on(const struct ifaddrs *interface, const struct addr *addr)
{
    struct endpoint own, mask;

    if (!interface->ifa_addr || !interface->ifa_netmask ||
        endpoint_from_sockaddr(interface->ifa_addr, &own) ||
        endpoint_from_sockaddr(interface->ifa_netmask, &mask) ||
        addr_is_v4(addr) != addr_is_v4(&own.addr))
        return BRIDGE_NONE;
    for (size_t i = 0; i < COUNT(addr->words); i++)
        if ((addr->words[i] ^ own.addr.words[i]) & mask.addr.words[i])
            return BRIDGE_NONE;
    AUTO_FREE char *bridge = xasprintf("/sys/class/net/%s/bridge", interface->ifa_name);

    if (access(bridge, F_OK) < 0)
        return addr_equal(addr, &own.addr) && !addr_is_loopback(addr) ? BRIDGE_BESIDE : BRIDGE_NONE;
    return addr_equal(addr, &own.addr) ? BRIDGE_GATEWAY : BRIDGE_MEMBER;
}

void bridges_free(struct bridges *bridges)
{
    if (bridges->interfaces)
        freeifaddrs(TAKE(bridges->interfaces));
}

enum bridge_place bridge_place_of(struct bridges *bridges, const struct addr *addr)
{
    enum bridge_place place = BRIDGE_NONE;

    if (!bridges->interfaces && getifaddrs(&bridges->interfaces) < 0)
        return BRIDGE_NONE;
    for (const struct ifaddrs *each = bridges->interfaces; each && place == BRIDGE_NONE;
         each = each->ifa_next)
        place = place_on(each, addr);
    return place;
}
