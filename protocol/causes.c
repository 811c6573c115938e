#include "protocol/causes.h"

#include <stddef.h>

static const struct {
    const char *name, *advice;
} causes[CAUSE_COUNT] = {
    [CAUSE_UNREACHABLE] = {"unreachable", "there is no route to the server"},
    [CAUSE_REFUSED] = {"refused", "the server refused the connection"},
    [CAUSE_TIMED_OUT] = {"timed-out", "the server did not answer in time"},
    [CAUSE_CERTIFICATE] = {"certificate", "its certificate was refused; see broker-ca-file"},
    [CAUSE_TLS] = {"tls", "TLS with the server failed; it may want a client's certificate"},
    [CAUSE_PROXY] = {"proxy", "the proxy refused a further tunnel"},
    [CAUSE_CLOSED] = {"closed", "the server closed the connection or the stream, with no reply"},
    [CAUSE_BAD_REPLY] = {"bad-reply", "the reply is no HTTP, or its length is in doubt"},
    [CAUSE_CUT] = {"cut", "the server cut its reply short"},
    [CAUSE_HANDSHAKE] = {"handshake", "the client must offer TLS 1.2 or later, with ECDSA"},
    [CAUSE_SLOW] = {"slow", "the client took too long over its handshake or a request's head"},
    [CAUSE_RESETS] = {"resets", "the client cancelled too many requests in a second"},
    [CAUSE_STREAMS] = {"streams", "the client opened more streams than the broker had offered"},
    [CAUSE_MEMORY] = {"memory", "the broker's memory was full, and this request held the most"},
    [CAUSE_FULL] = {"full", "the broker has had no room for some time, and new connections wait"},
    [CAUSE_WAITED] = {"waited", "the connection waited too long for the broker to have room"},
    [CAUSE_DIED] = {"died", "the broker was killed or has crashed, which ended its connections"},
};

const char *cause_name(enum cause cause)
{
    return (unsigned)cause < CAUSE_COUNT ? causes[cause].name : NULL;
}

const char *cause_advice(enum cause cause)
{
    return (unsigned)cause < CAUSE_COUNT ? causes[cause].advice : NULL;
}
