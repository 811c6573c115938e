#include "base/bridge.h"

#include <ifaddrs.h>

void bridges_free(struct bridges *bridges)
{
    free(TAKE(bridges->interfaces.at));
}

void bridges_list(struct bridges *bridges)
{
    struct ifaddrs *all = NULL;
    struct endpoint own, mask;

    if (bridges->is_listed || getifaddrs(&all) < 0)
        return;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        AUTO_FREE char *bridge = xasprintf("/sys/class/net/%s/bridge", each->ifa_name);

        if (each->ifa_addr && each->ifa_netmask && !endpoint_from_sockaddr(each->ifa_addr, &own) &&
            !endpoint_from_sockaddr(each->ifa_netmask, &mask))
            ARRAY_ADD(&bridges->interfaces,
                      (struct interface){own.addr, mask.addr, access(bridge, F_OK) == 0});
    }
    freeifaddrs(all);
    bridges->is_listed = true;
}

enum bridge_place bridge_place_of(struct bridges *bridges, const struct addr *addr)
{
    bridges_list(bridges);
    ARRAY_EACH (each, &bridges->interfaces) {
        bool is_inside = addr_is_v4(addr) == addr_is_v4(&each->addr);

        for (size_t i = 0; i < COUNT(addr->words); i++)
            is_inside &= !((addr->words[i] ^ each->addr.words[i]) & each->mask.words[i]);
        if (is_inside && each->is_bridge)
            return addr_equal(addr, &each->addr) ? BRIDGE_GATEWAY : BRIDGE_MEMBER;
        if (addr_equal(addr, &each->addr) && !addr_is_loopback(addr))
            return BRIDGE_BESIDE;
    }
    return BRIDGE_NONE;
}
