#include "protocol/event.h"

#include <stddef.h>

const char *reason_name(enum reason reason)
{
    static const char *const names[REASON_COUNT] = {
        [REASON_NOT_LISTED] = "not-listed",
        [REASON_ADDRESS_RULE] = "address-rule",
        [REASON_NAME_RULE] = "name-rule",
        [REASON_UNRESTRICTED] = "unrestricted",
        [REASON_LOCAL] = "local",
        [REASON_INBOUND] = "inbound",
        [REASON_DENIED] = "denied",
        [REASON_METADATA] = "metadata",
        [REASON_NAME_NOT_LISTED] = "name-not-listed",
        [REASON_PORT_NOT_LISTED] = "port-not-listed",
        [REASON_GRANT_EXPIRED] = "grant-expired",
        [REASON_PRIVATE_ADDRESS] = "private-address",
        [REASON_SPECIAL_ADDRESS] = "special-address",
        [REASON_QUIC] = "quic",
        [REASON_DNS_BYPASS] = "dns-bypass",
        [REASON_SOCKET_TYPE] = "socket-type",
        [REASON_IP_OPTIONS] = "ip-options",
        [REASON_SERVER_NAME] = "server-name",
        [REASON_BAD_OPENING] = "bad-opening",
        [REASON_DNS_RATE] = "dns-rate",
        [REASON_DNS_NEW_NAMES] = "dns-new-names",
        [REASON_DNS_PENDING] = "dns-pending",
        [REASON_GRANTS_FULL] = "grants-full",
        [REASON_NO_MEMORY] = "no-memory",
        [REASON_FORGED_LOCAL] = "forged-local",
        [REASON_ZERO_COPY] = "zero-copy",
        [REASON_PACKET_SOCKET] = "packet-socket",
        [REASON_TAP_DEVICE] = "tap-device",
        [REASON_NO_LISTENER] = "no-listener",
        [REASON_NO_ADDRESS] = "no-address",
        [REASON_DNS_FAILED] = "dns-failed",
        [REASON_DNS_TYPE] = "dns-type",
        [REASON_UPLOAD_LIMIT] = "upload-limit",
        [REASON_REQUEST_NOT_LISTED] = "request-not-listed",
        [REASON_FOREIGN_CREDENTIAL] = "foreign-credential",
        [REASON_BAD_REQUEST] = "bad-request",
        [REASON_NOT_BROKERED] = "not-brokered",
        [REASON_WRONG_ADDRESS] = "wrong-address",
        [REASON_BROKER_LIMIT] = "broker-limit",
        [REASON_BROKER_DOWN] = "broker-down",
        [REASON_SERVER_FAILED] = "server-failed",
        [REASON_UNREADABLE_REPLY] = "unreadable-reply",
        [REASON_CLIENT_DISTRUST] = "client-distrust",
        [REASON_QUARANTINED] = "quarantined",
    };

    return (unsigned)reason < REASON_COUNT ? names[reason] : "unknown";
}

const char *protocol_name(unsigned protocol)
{
    switch (protocol) {
    case PROTOCOL_TCP:
        return "tcp";
    case PROTOCOL_UDP:
        return "udp";
    case PROTOCOL_PING:
        return "ping";
    default:
        return NULL;
    }
}
