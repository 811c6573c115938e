#include "protocol/words.h"

#include <inttypes.h>

#include "protocol/logfile.h"

static const char *const advice[REASON_COUNT + 1] = {
    [REASON_DENIED] = "a ! entry denies it",
    [REASON_QUARANTINED] = "the sandbox is in quarantine, which no entry lifts",
    [REASON_METADATA] = "this address hands out cloud credentials",
    [REASON_GRANT_EXPIRED] = "look the name up again, or raise grant-min-seconds",
    [REASON_DNS_BYPASS] = "ask DNS on port 53, and serve none on loopback",
    [REASON_SOCKET_TYPE] = "only TCP, UDP and ping sockets can be made",
    [REASON_IP_OPTIONS] = "IP options and extension headers never pass",
    [REASON_FORGED_LOCAL] =
        "traffic must keep its own source address, and local traffic stay on lo",
    [REASON_ZERO_COPY] = "its first bytes changed while they were being sent",
    [REASON_PACKET_SOCKET] = "frames from packet sockets never pass",
    [REASON_TAP_DEVICE] = "tun, tap and vhost devices lead past the policy, and stay closed",
    [REASON_DNS_RATE] = "over dns-queries-per-second, or its patterns take too long",
    [REASON_DNS_NEW_NAMES] = "over dns-new-names-per-minute",
    [REASON_DNS_PENDING] = "over dns-pending",
    [REASON_GRANTS_FULL] = "no room for a grant; see `postern metrics`",
    [REASON_NO_MEMORY] = "the kernel had no memory to track the connection",
    [REASON_UPLOAD_LIMIT] = "an upload limit is used up; see `postern show` and `postern traffic`",
    [REASON_FOREIGN_CREDENTIAL] =
        "a secret's host takes no other credential, and no write without the placeholder",
    [REASON_UNREADABLE_REPLY] =
        "the reply could not be searched for the secret, or was a range that held it",
    [REASON_BAD_REQUEST] = "it is malformed, or a server might read it otherwise",
    [REASON_NOT_BROKERED] = "this host needs the broker: look its name up, and connect anew",
    [REASON_WRONG_ADDRESS] = "the name that it showed was not looked up as this address",
    [REASON_BROKER_LIMIT] = "over a limit of the broker",
    [REASON_BROKER_DOWN] = "the broker cannot start; see `postern doctor`",
    [REASON_SERVER_FAILED] = "not the policy: the broker got no whole reply from the server",
    [REASON_CLIENT_DISTRUST] =
        "the client does not trust the broker's certificate; give it the sandbox's ca.pem",
    [REASON_NO_LISTENER] = "not the policy: nothing listens on that port",
    [REASON_NO_ADDRESS] = "not the policy: its DNS servers have no such record",
    [REASON_DNS_FAILED] = "not the policy: no DNS server gave a usable reply; see `postern doctor`",
    [REASON_DNS_TYPE] = "not the policy: ANY, zone transfers and other classes are never asked",
};

char *words_for_destination(json_object *record)
{
    const char *name = json_get_text(record, "name") ?: "";
    const char *address = json_get_text(record, "address") ?: "";
    const char *protocol = json_get_text(record, "protocol") ?: "";
    int64_t port = json_get_int(record, "port", -1);
    bool bracketed = !name[0] && port >= 0 && strchr(address, ':');
    AUTO_FREE char *service = port >= 0 ? xasprintf(":%" PRId64 "/%s", port, protocol)
                                        : xasprintf("%s%s", protocol[0] ? " " : "", protocol);

    if (json_get_text(record, "method"))
        return xasprintf(bracketed ? "%s [%s]:%" PRId64 "%s" : "%s %s:%" PRId64 "%s",
                         json_get_text(record, "method"), name[0] ? name : address, port,
                         json_get_text(record, "path") ?: "");
    if (name[0] && address[0])
        return xasprintf("%s%s (%s)", name, service, address);
    if (bracketed)
        return xasprintf("[%s]%s", address, service);
    return xasprintf("%s%s", name[0] ? name : address[0] ? address : "-", service);
}

const char *words_of_advice(json_object *record)
{
    struct log_event event;

    logfile_get_event(record, &event);
    return cause_advice(event.cause) ?: advice[event.reason] ?: "no entry to suggest";
}
