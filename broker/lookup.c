#include "broker/lookup.h"

#include <event2/dns.h>

void lookup_end(struct lookup *lookup)
{
    if (lookup->dns)
        evdns_base_free(TAKE(lookup->dns), false);
}

static void on_answer(int result, char type, int count, int ttl UNUSED, void *found, void *arg)
{
    struct lookup *lookup = arg;

    for (int i = 0; result == DNS_ERR_NONE && i < count && i < LOOKUP_ADDRESSES_MAX / 2; i++)
        if (type == DNS_IPv4_A)
            lookup->found[lookup->count++] = addr_from_v4(((const __be32 *)found)[i]);
        else
            memcpy(&lookup->found[lookup->count++], (const struct in6_addr *)found + i, 16);
    /* An answer without addresses comes with no type. */
    lookup->asks_for_ipv6 = !lookup->asks_for_ipv6;
    if ((result == DNS_ERR_NONE || result == DNS_ERR_NODATA) && lookup->asks_for_ipv6 &&
        evdns_base_resolve_ipv6(lookup->dns, lookup->name, DNS_QUERY_NO_SEARCH, on_answer, lookup))
        return;
    lookup_end(lookup);
    lookup->on_done(lookup->context);
}

/* Each has a resolver of its own: one that has met a failure would later ask for other names. */
bool lookup_begin(struct lookup *lookup)
{
    lookup->count = 0;
    lookup->asks_for_ipv6 = false;
    lookup->dns = must(evdns_base_new(broker.loop, 0));
    evdns_base_set_option(lookup->dns, "timeout", "2");
    evdns_base_set_option(lookup->dns, "attempts", "3");
    evdns_base_set_option(lookup->dns, "max-timeouts", "9");
    /* The hooks redirect port 53. */
    if (evdns_base_nameserver_ip_add(lookup->dns, "127.0.0.1") != 0 ||
        !evdns_base_resolve_ipv4(lookup->dns, lookup->name, DNS_QUERY_NO_SEARCH, on_answer, lookup))
        lookup_end(lookup);
    return lookup->dns;
}
